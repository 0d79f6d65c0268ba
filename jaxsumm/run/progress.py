"""How far a run has come. Every checkpoint carries this, so that weights, log and early stopping never disagree."""

from dataclasses import dataclass, field
from typing import Any

from jaxsumm.config import PHASES, Config

# The sum and the count of each metric, over the steps since the log's last row.
Window = dict[str, list[float]]


@dataclass
class PhaseProgress:
    steps_per_epoch: int
    step: int = 0
    finished: bool = False
    best_step: int | None = None
    best_score: float | None = None
    validations_since_best: int = 0
    training_seconds: float = 0.0  # Without compiling, validating and saving.
    window: Window = field(default_factory=dict)
    awaits_validation: bool = False  # That of `step` failed, and resuming begins with it.

    def record_validation(self, score: float) -> bool:
        """Count a validation at the current step, and say whether it is the best so far."""
        if self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.validations_since_best = self.step, score, 0
            return True
        self.validations_since_best += 1
        return False

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.validations_since_best >= patience

    @property
    def selected_step(self) -> int:
        """The best step or, before the first validation, the latest."""
        return self.step if self.best_step is None else self.best_step


@dataclass
class Progress:
    phases: dict[str, PhaseProgress] = field(default_factory=dict)
    log_bytes: int = 0
    example_bytes: int = 0

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Progress":
        phases = {name: PhaseProgress(**fields["phases"][name]) for name in PHASES if name in fields["phases"]}
        return cls(phases, fields["log_bytes"], fields.get("example_bytes", 0))

    def remaining(self, config: Config) -> list[str]:
        return [name for name in config.phases if name not in self.phases or not self.phases[name].finished]

    @property
    def code_used(self) -> set[str]:
        """The kinds of a user's code that have had a say in the weights or in the choice of the best."""
        validated = {name for name, phase in self.phases.items() if phase.best_score is not None}
        has_run_rl = "rl" in self.phases and ("rl" in validated or self.phases["rl"].step > 0)
        used = {"encoder": bool(self.phases), "metric": bool(validated), "objective": has_run_rl, "reward": has_run_rl}
        return {kind for kind, is_used in used.items() if is_used}

    @property
    def phase(self) -> str:
        return list(self.phases)[-1]

    @property
    def selected_phase(self) -> str:
        """The last phase that trained the generator. A run of the discriminator alone holds the one it was given."""
        return next((name for name in ("rl", "ml") if name in self.phases), self.phase)
