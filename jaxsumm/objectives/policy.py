"""The whole objective of the `rl` phase, built from the settings."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxsumm import losses, plugins
from jaxsumm.config import RLConfig
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Needs, Objective, ObjectiveBatch, Params, Term, Terms
from jaxsumm.objectives.likelihood import Likelihood
from jaxsumm.objectives.policy_gradient import RLOO, SCST, EntropyBonus, KLPenalty, LearnedBaseline

_BY_BASELINE: dict[str, Objective] = {"greedy": SCST(), "leave-one-out": RLOO(), "learned": LearnedBaseline()}
_KEY = "rl.objective"
_LEAST_FLUENCY = -15  # A floor on the log-probability, so that one nonsensical sample does not swamp its batch.
_LOGGED_NAMES = frozenset(
    {"phase", "step", "loss", "learning_rate", "alpha", "gradient_norm", "reward", "greedy_reward", "length"}
    | {"reward_spread", "words", "reference_words", "word_price", "wall_seconds", "examples_per_second"}
)


class PolicyObjective:
    """L = α `rl.objective` + (1 - α) likelihood + `rl.kl_weight` KL - `rl.entropy_weight` entropy."""

    def __init__(self, config: RLConfig) -> None:
        self._name, self._fluency_weight = config.objective, config.fluency_weight
        self.is_outside = plugins.is_outside(config.objective, _KEY)
        if self.is_outside:
            self._main = plugins.load(config.objective, _KEY, config.objective_args)
        else:
            self._main = _BY_BASELINE[config.baseline]
        self._likelihood = Likelihood() if config.mixes_likelihood else None
        self._regularizers: list[Objective] = [EntropyBonus(config.entropy_weight)]
        if config.kl_weight:
            self._regularizers.append(KLPenalty(config.kl_weight))
        self.needs = self._combined_needs(config)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        if self._fluency_weight:
            fluency = jnp.maximum(batch.start_log_probs.sum(-1), _LEAST_FLUENCY)
            batch = batch._replace(rewards=batch.rewards + self._fluency_weight * fluency)
        regularizers = {name: term for each in self._regularizers for name, term in each(batch).items()}
        likelihood = self._likelihood(batch) if self._likelihood else {}
        with plugins.blamed(self._name, _KEY, f"given a batch for {self.needs}, it raised"):
            policy = self._main(batch)
        self._check(policy, batch, taken_names={*regularizers, *likelihood, *_LOGGED_NAMES})
        # Le eq. 7 is linear, so each term can take its share of it alone.
        policy_share, likelihood_share = losses.mixed(0.0, 1.0, batch.alpha), losses.mixed(1.0, 0.0, batch.alpha)
        return _scaled(policy, policy_share) | regularizers | _scaled(likelihood, likelihood_share)

    def init(self, feature_size: int) -> Params:
        """The objective's own weights, such as those of a learned baseline."""
        with plugins.blamed(self._name, _KEY, "init raised"):
            params = _attribute(self._main, "init", lambda _: {})(feature_size)
        if not isinstance(params, dict):
            raise UserError(f"{_KEY}={self._name}: init must return a dict of names to arrays")
        return params

    def _combined_needs(self, config: RLConfig) -> Needs:
        """Everything that any part of the objective needs, with the number of samples that the settings ask for."""
        needs = _attribute(self._main, "needs", Needs(config.sample_count))
        if not isinstance(needs, Needs):
            raise UserError(f"{_KEY}={self._name}: needs must be like jaxsumm.Needs(samples=4), not {needs!r}")
        samples = config.samples or (max(needs.samples, 1) if self.is_outside else config.sample_count)
        if samples < needs.samples:
            raise UserError(f"{_KEY}={self._name} needs rl.samples of {needs.samples} or more, not {samples}")
        reference = needs.reference or config.mixes_likelihood
        start_policy = needs.start_policy or config.kl_weight or config.fluency_weight
        return Needs(samples, needs.greedy, bool(reference), bool(start_policy))

    def _check(self, terms: Any, batch: ObjectiveBatch, taken_names: set[str]) -> None:
        """Refuse terms of a user's objective that could not be logged or trained on."""
        if not (isinstance(terms, dict) and terms and all(isinstance(term, Term) for term in terms.values())):
            raise UserError(f"{_KEY}={self._name} must return a dict of names to jaxsumm.Term(values, weights)")
        if taken := terms.keys() & taken_names:
            raise UserError(f"{_KEY}={self._name}: the log has a {min(taken)!r} already; give that term another name")
        for name, term in terms.items():
            shapes = jnp.shape(term.values), jnp.shape(term.weights)
            if not _same_axes(*shapes):
                raise UserError(
                    f"{_KEY}={self._name}: {name!r} has values of shape {shapes[0]}, but weights of {shapes[1]}"
                )
        if self.is_outside and not _has_gradient(self._main, batch):
            raise UserError(
                f"{_KEY}={self._name} has no gradient, so the model would learn nothing from it. A term whose scale "
                "is not 0 must depend on the model's scores, such as batch.samples.log_probs"
            )


def _has_gradient(objective: Objective, batch: ObjectiveBatch) -> bool:
    """Whether a trained term depends differentiably on the model's scores. This only traces the objective."""
    differentiated = []

    @jax.custom_jvp
    def probe(values: Any) -> Any:
        return values

    @probe.defjvp
    def record(primals: Any, tangents: Any) -> Any:  # JAX calls this only for values that have a gradient.
        differentiated.append(True)
        return primals[0], tangents[0]

    def trained_values(samples: Any, reference: Any) -> Any:
        terms = objective(batch._replace(samples=samples, reference=reference)).values()
        return [probe(term.values) for term in terms if not term.is_only_logged]

    jax.eval_shape(lambda *scores: jax.vjp(trained_values, *scores)[0], batch.samples, batch.reference)
    return bool(differentiated)


def _attribute(objective: Any, name: str, default: Any) -> Any:
    """`getattr`, which also looks through the `partial` that binds a function to its settings."""
    is_hidden = isinstance(objective, partial) and not hasattr(objective, name)
    return _attribute(objective.func, name, default) if is_hidden else getattr(objective, name, default)


def _same_axes(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Stricter than broadcasting, which aligns unequal numbers of axes and could weight one example by another."""
    if not (first and second):
        return True
    return len(first) == len(second) and all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))


def _scaled(terms: Terms, factor: Any) -> Terms:
    """Terms that are only logged, or that train only the objective's own weights, stay as they are."""
    return {
        name: term if term.auxiliary or term.is_only_logged else term._replace(scale=term.scale * factor)
        for name, term in terms.items()
    }
