"""How good a printed headline is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float


class Metric(Protocol):
    """Judges printed headlines, on the host. Higher is better."""

    def __call__(
        self, outputs: list[str], references: list[list[str]], sources: list[str], /
    ) -> Sequence[float] | Float[np.ndarray, " examples"]:
        """A number for each example. `references[i]` has all of example i's references."""
