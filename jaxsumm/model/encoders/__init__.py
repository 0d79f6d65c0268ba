"""The encoders that `model.encoder` can name. `docs/extending.md` shows how to add one."""

from collections.abc import Callable

import flax.linen as nn

from jaxsumm.model.encoders.bilstm import BiLSTMEncoder

ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "bilstm": BiLSTMEncoder,
}
