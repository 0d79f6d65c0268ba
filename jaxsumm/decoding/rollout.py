"""Greedy and sampled decoding, each one `lax.scan`."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.decoding.next_token import Constraints, draw, most_likely
from jaxsumm.interfaces import PAD, SpecialIds
from jaxsumm.platforms import largest_of_batch, tuning

# With a state larger than this, a wasted step costs more than checking at every step whether all outputs have ended.
_SMALL_STATE = 500_000

# Any pytree whose arrays start with the axes "batch hyp".
State = Any
StepFunction = Callable[[State, Int[Array, "batch hyp"]], tuple[State, Float[Array, "batch hyp words"]]]
# Takes the next word's distribution, the tokens so far and the position. Returns the chosen words, their
# probabilities, and whether an output that ends here counts as cut by a length limit.
Chooser = Callable[[Array, Array, Array], tuple[Int[Array, "batch hyp"], Float[Array, "batch hyp"], ArrayLike]]


class Hypotheses(NamedTuple):
    """Tokens up to and including the end token, then padding; and the sum of their log-probabilities."""

    tokens: Int[Array, "batch hyp time"]
    log_probs: Float[Array, "batch hyp"]
    is_cut: Bool[Array, "batch hyp"]  # A length limit ended it, where the model would have gone on.


class _Rollout(NamedTuple):
    state: State
    previous: Int[Array, "batch hyp"]
    ended: Bool[Array, "batch hyp"]
    so_far: Hypotheses


def greedy(step: StepFunction, state: State, real: Bool[Array, " batch"], constraints: Constraints) -> Hypotheses:
    return _constrained(step, state, real, constraints, lambda probs, _: most_likely(probs))


def tempered_samples(
    step: StepFunction,
    state: State,
    real: Bool[Array, " batch"],
    constraints: Constraints,
    uniforms: Float[Array, "batch time hyp 2"],
) -> Hypotheses:
    """Samples with a temperature and constraints, for a user or minimum Bayes risk decoding. Not for training."""

    def pick(probs: Array, position: Array) -> Array:
        relative = jnp.maximum(probs / probs.max(-1, keepdims=True), 0)
        return draw(jnp.exp(jnp.log(relative) / constraints.config.temperature), uniforms[:, position])

    return _constrained(step, state, real, constraints, pick)


def policy_samples(
    step: StepFunction,
    state: State,
    real: Bool[Array, " batch"],
    special: SpecialIds,
    uniforms: Float[Array, "batch time samples 2"],
) -> Hypotheses:
    """Sample from the model exactly as it is: nothing is banned, tempered or forced, because the loss would not know.

    Hypotheses of `state` beyond the number of samples are decoded greedily, in the same scan.
    """
    _, length, samples, _ = uniforms.shape

    def choose(probs: Array, history: Array, position: Array) -> tuple[Array, Array, ArrayLike]:
        # Choosing both ways for every hypothesis costs less than slicing the wide distribution.
        greedy_count = probs.shape[1] - samples
        words = draw(probs, jnp.pad(uniforms[:, position], ((0, 0), (0, greedy_count), (0, 0))))
        if greedy_count:
            words = words.at[:, samples:].set(most_likely(probs)[:, samples:])
        return words, probability_of(words, probs), False

    return _rollout(step, state, real, special, length, choose)


def _constrained(
    step: StepFunction,
    state: State,
    real: Bool[Array, " batch"],
    constraints: Constraints,
    pick: Callable[[Array, Array], Array],
) -> Hypotheses:
    def choose(probs: Array, history: Array, position: Array) -> tuple[Array, Array, ArrayLike]:
        allowed, end = constraints.apply(probs, history, position), constraints.special.end
        picked = pick(allowed.probs, position)
        words = jnp.where(allowed.must_end, end, picked)
        return words, probability_of(words, allowed.probs), allowed.would_be_cut(picked != end)

    return _rollout(step, state, real, constraints.special, constraints.config.max_length + 1, choose)


@jax.named_scope("rollout")
def _rollout(
    step: StepFunction, state: State, real: Bool[Array, " batch"], special: SpecialIds, length: int, choose: Chooser
) -> Hypotheses:
    is_small = sum(part.size for part in jax.tree.leaves(state)) < _SMALL_STATE
    stride = tuning().exit_check_every if is_small else 1

    def advance(now: _Rollout, position: Array) -> _Rollout:
        state, probs = step(now.state, jnp.where(now.ended, special.end, now.previous))
        with jax.named_scope("choose"):
            words, word_probs, would_be_cut = choose(probs, now.so_far.tokens, position)
        so_far = Hypotheses(
            now.so_far.tokens.at[..., position].set(jnp.where(now.ended, PAD, words)),
            now.so_far.log_probs + jnp.where(now.ended, 0, safe_log(word_probs)),
            jnp.where(now.ended, now.so_far.is_cut, would_be_cut),
        )
        return _Rollout(state, words, now.ended | (words == special.end), so_far)

    def advance_unless_all_ended(now: _Rollout, first: Array) -> tuple[_Rollout, None]:
        def go_on(now: _Rollout) -> _Rollout:
            return reduce(advance, (first + later for later in range(stride)), now)

        # With the branches the other way round, XLA copies the state twice.
        return jax.lax.cond(~largest_of_batch(~now.ended.all()), lambda now: now, go_on, now), None

    shape = jax.tree.leaves(state)[0].shape[:2]
    nothing = Hypotheses(jnp.full((*shape, length), PAD), jnp.zeros(shape), jnp.zeros(shape, bool))
    start = _Rollout(state, jnp.full(shape, special.start), jnp.broadcast_to(~real[:, None], shape), nothing)
    start = reduce(advance, map(jnp.int32, range(length % stride)), start)
    return jax.lax.scan(advance_unless_all_ended, start, jnp.arange(length % stride, length, stride))[0].so_far


def safe_log(probs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.log(jnp.maximum(probs, jnp.finfo(jnp.float32).tiny))


def probability_of(words: Int[Array, "batch hyp"], probs: Float[Array, "batch hyp words"]) -> Float[Array, "batch hyp"]:
    return jnp.take_along_axis(probs, words[..., None], axis=-1, mode="clip")[..., 0]
