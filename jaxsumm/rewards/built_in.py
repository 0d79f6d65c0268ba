"""The rewards that come with jaxsumm. Each gives "reward", and the parts that went into it."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Float, Int

from jaxsumm.config.schema import ADVERSARIAL_REWARD
from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD, SPECIAL_COUNT, RewardBatch
from jaxsumm.rewards import adversarial, rouge
from jaxsumm.text import overlap
from jaxsumm.text.cleaning import clean
from jaxsumm.text.grounding import is_grounded

Parts = dict[str, Float[np.ndarray, " outputs"]]

ON_STEMS = ("rouge-stems", "length-ratio")  # These rewards are given `stemmed(batch)`.
_PUNCTUATION = -1
_LOG_ODDS_RANGE = -3, 6  # Beyond it, the judge is already sure.


def rouge_n(batch: RewardBatch, n: int) -> Parts:
    scores = rouge.rouge_n(batch.output_ids, batch.reference_ids, n)
    return {"reward": scores, f"rouge_{n}": scores}


def rouge_l(batch: RewardBatch) -> Parts:
    scores = rouge.rouge_l(batch.output_ids, batch.reference_ids)
    return {"reward": scores, "rouge_l": scores}


def rouge_rp(batch: RewardBatch) -> Parts:
    """Xu's eq. 12."""
    parts, repetition = rouge_l(batch), rouge.repetition_rate(batch.output_ids)
    scores = (1 - repetition) * parts["reward"]
    return parts | {"reward": scores, "rouge_rp": scores, "repetition": repetition}


def rouge_rp_adv(batch: RewardBatch, beta: float) -> Parts:
    if batch.discriminator_logits is None:
        raise UserError(f"{ADVERSARIAL_REWARD} needs a batch with discriminator_logits")
    parts, logits = rouge_rp(batch), np.asarray(batch.discriminator_logits)
    scores = adversarial.rouge_rp_adv(parts["reward"], logits, beta)
    logged = {"discriminator": adversarial.probability(logits), "departure": parts["reward"] - scores}
    return parts | logged | {"reward": scores}


def rouge_stems(stems: RewardBatch) -> Parts:
    """ROUGE-RP on stems, without punctuation. A model that is rewarded for colons builds titles around them."""
    return {"reward": rouge_rp(stems)["reward"]}


def length_ratio(stems: RewardBatch) -> Parts:
    """The output's length over the reference's, up to 1. It offsets F1, which gains by dropping uncertain words."""
    outputs, references = rouge.lengths(stems.output_ids), rouge.lengths(stems.reference_ids)
    return {"reward": np.minimum(outputs / np.maximum(references, 1), 1)}


def grounded(batch: RewardBatch) -> Parts:
    return {"reward": np.fromiter(map(is_grounded, batch.outputs, map(clean, batch.sources)), float)}


def entailment(batch: RewardBatch, judge: str, as_log_odds: bool = False) -> Parts:
    """A pair that the judge cannot read gets the lowest reward, and is counted in the log.

    The probability is near 1 for most fluent headlines, true or false. The log-odds still separate them.
    """
    from jaxsumm.judge import load_judge  # No other reward needs JAX.

    model = load_judge(judge)
    score, lowest, highest = (model.log_odds, *_LOG_ODDS_RANGE) if as_log_odds else (model.probabilities, 0, 1)
    scores = score(batch.sources, batch.outputs)
    return {"reward": np.nan_to_num(scores, nan=lowest).clip(lowest, highest), "unread": np.isnan(scores).astype(float)}


def word_counts(stems: RewardBatch) -> Parts:
    """What `rl.hold_length` compares. An output cannot make up its length with punctuation or unprintable tokens."""
    return {"words": (stems.output_ids >= SPECIAL_COUNT).sum(-1), "reference_words": rouge.lengths(stems.reference_ids)}


def stemmed(batch: RewardBatch) -> RewardBatch:
    """The batch with its ids as the reported ROUGE reads a text: no punctuation, and one id for all words of a stem."""
    outputs, references = (_stem_ids(ids, batch.known_words) for ids in (batch.output_ids, batch.reference_ids))
    return RewardBatch.from_ids(outputs, references, partial(getattr, batch))


def _stem_ids(ids: Int[np.ndarray, "pairs width"], known_words: tuple[str, ...]) -> Int[np.ndarray, "pairs width"]:
    """A word outside `known_words`, which can only be copied, keeps its id."""
    table = _stem_table(known_words)
    stem_ids = np.where(ids < len(table), table.take(ids, mode="clip"), ids)
    kept = stem_ids != _PUNCTUATION
    compacted = np.full_like(stem_ids, PAD)
    compacted[np.arange(ids.shape[1]) < kept.sum(axis=1, keepdims=True)] = stem_ids[kept]
    return compacted


@lru_cache(maxsize=2)
def _stem_table(words: tuple[str, ...]) -> Int[np.ndarray, " ids"]:
    """For each id, the id of the first word that has the same stem."""
    first_ids: dict[tuple[str, ...], int] = {(): _PUNCTUATION}
    stem_ids = [first_ids.setdefault(overlap.stems(word), index) for index, word in enumerate(words, SPECIAL_COUNT)]
    return np.array([*range(SPECIAL_COUNT), *stem_ids], np.int32)


def by_name(beta: float, judge: str) -> dict[str, Callable[[RewardBatch], Parts]]:
    return {
        "rouge-1": partial(rouge_n, n=1),
        "rouge-2": partial(rouge_n, n=2),
        "rouge-l": rouge_l,
        "rouge-rp": rouge_rp,
        ADVERSARIAL_REWARD: partial(rouge_rp_adv, beta=beta),
        "rouge-stems": rouge_stems,
        "length-ratio": length_ratio,
        "grounded": grounded,
        "entailment": partial(entailment, judge=judge),
        "entailment-odds": partial(entailment, judge=judge, as_log_odds=True),
    }
