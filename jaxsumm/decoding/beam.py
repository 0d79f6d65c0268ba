"""Batched beam search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.decoding.next_token import BANNED, Allowed, Constraints, top_k
from jaxsumm.decoding.rollout import Hypotheses, State, StepFunction, safe_log
from jaxsumm.interfaces import PAD

# In nats. It ranks a cut hypothesis below any that ended by itself, except one that the model finds absurd.
_CUT_PENALTY = 10.0
# Under `decode.max_chars` every hypothesis of a beam may prove too long, so endings that won no slot are kept in
# reserve. They rank below those that won one, and above all cut ones. A less likely ending is often inside a phrase.
_LEAST_RESERVE_PROBABILITY, _RESERVE_PENALTY = 0.01, 100.0


class _Search(NamedTuple):
    position: Int[Array, ""]
    state: State
    previous: Int[Array, "batch beam"]
    alive: Hypotheses  # An empty slot has log-probability -inf.
    finished: Hypotheses  # The best so far, best first.
    finished_scores: Float[Array, "batch best"]


@jax.named_scope("beam search")
def beam_search(
    step: StepFunction, state: State, real: Bool[Array, " batch"], constraints: Constraints, best: int = 1
) -> Hypotheses:
    """The `best` finished hypotheses of each example, ranked by log-probability / length ** length_penalty.

    Those that ended by themselves come before those that a length limit cut.
    The beam is as wide as `state`'s second axis. Each step keeps the likeliest continuations, and those that end leave
    the beam, so a beam of 1 is greedy decoding. The search stops once nothing alive can enter the best, so an example's
    result does not depend on how long the rest of its batch goes on.
    """
    batch, beam = jax.tree.leaves(state)[0].shape[:2]
    config, special = constraints.config, constraints.special
    length, cut_penalty = config.max_length + 1, 2 * _RESERVE_PENALTY if config.max_chars else _CUT_PENALTY

    def score(log_probs: Array, token_count: ArrayLike) -> Array:
        return log_probs / jnp.float32(token_count) ** config.length_penalty

    def promising(search: _Search) -> Bool[Array, "batch beam"]:
        return score(search.alive.log_probs, length) > search.finished_scores[:, -1:]

    def can_improve(search: _Search) -> Array:
        return (search.position < length) & promising(search).any()

    def advance(search: _Search) -> _Search:
        state, probs = step(search.state, jnp.where(promising(search), search.previous, special.end))
        with jax.named_scope("choose"):
            allowed = constraints.apply(probs, search.alive.tokens, search.position)
            word_log_probs, words, would_be_cut = _continuations(allowed, special.end)
        log_probs, kept = jax.lax.top_k((search.alive.log_probs[..., None] + word_log_probs).reshape(batch, -1), beam)
        words = _select(words.reshape(batch, -1), kept)
        state, tokens, is_cut = _select((state, search.alive.tokens, would_be_cut), kept // beam)
        tokens = tokens.at[..., search.position].set(words)

        ended = Hypotheses(tokens, jnp.where(words == special.end, log_probs, -jnp.inf), is_cut)
        endings = [(ended, score(ended.log_probs, search.position + 1) - cut_penalty * is_cut)]
        if config.max_chars:
            end_probs = jnp.where(would_be_cut, 0, allowed.probs[..., special.end])
            endings.append(_reserve_endings(search, special.end, end_probs, worst_kept=log_probs[:, -1:]))
        pool, pool_scores = jax.tree.map(
            lambda *parts: jnp.concatenate(parts, axis=1), (search.finished, search.finished_scores), *endings
        )
        scores, ranked = jax.lax.top_k(pool_scores, best)
        alive = Hypotheses(tokens, jnp.where(words == special.end, -jnp.inf, log_probs), search.alive.is_cut)
        return _Search(search.position + 1, state, words, alive, _select(pool, ranked), scores)

    def empty(count: int) -> Hypotheses:
        shape = batch, count
        return Hypotheses(
            jnp.full((*shape, length), PAD), jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, bool)
        )

    alive = empty(beam)._replace(log_probs=empty(beam).log_probs.at[:, 0].set(jnp.where(real, 0, -jnp.inf)))
    start = _Search(
        jnp.int32(0), state, jnp.full((batch, beam), special.start), alive, empty(best), empty(best).log_probs
    )
    return jax.lax.while_loop(can_improve, advance, start).finished


def _continuations(
    allowed: Allowed, end: int
) -> tuple[Float[Array, "batch beam beam"], Int[Array, "batch beam beam"], Bool[Array, "batch beam"]]:
    """Each hypothesis's likeliest allowed words with their log-probabilities, and whether ending here would cut it."""
    word_probs, words = top_k(allowed.probs, allowed.probs.shape[1])
    would_be_cut = allowed.would_be_cut(words[..., 0] != end)
    only_end = jnp.full(word_probs.shape, BANNED).at[..., 0].set(allowed.probs[..., end])
    must_end = allowed.must_end[..., None]
    word_probs, words = jnp.where(must_end, only_end, word_probs), jnp.where(must_end, end, words)
    possible = (word_probs > 0) | ((word_probs == 0) & (words == end))
    return jnp.where(possible, safe_log(word_probs), -jnp.inf), words, would_be_cut


def _reserve_endings(
    search: _Search, end: int, end_probs: Float[Array, "batch beam"], worst_kept: Float[Array, "batch 1"]
) -> tuple[Hypotheses, Float[Array, "batch beam"]]:
    """The endings that won no slot at this step. Their score is per token, or the shortest would always win."""
    alive, position = search.alive, search.position
    log_probs = alive.log_probs + safe_log(end_probs)
    log_probs = jnp.where((end_probs >= _LEAST_RESERVE_PROBABILITY) & (log_probs < worst_kept), log_probs, -jnp.inf)
    ended = Hypotheses(alive.tokens.at[..., position].set(end), log_probs, alive.is_cut)
    return ended, log_probs / (position + 1) - _RESERVE_PENALTY


def _select(tree: State, indices: Int[Array, "batch chosen"]) -> State:
    return jax.tree.map(lambda part: part[jnp.arange(len(indices))[:, None], indices], tree)
