"""The rewards that come with jaxsumm. Each gives "reward", and the parts that went into it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float

from jaxsumm.config.schema import ADVERSARIAL_REWARD
from jaxsumm.errors import UserError
from jaxsumm.interfaces import RewardBatch
from jaxsumm.rewards import adversarial, rouge

Parts = dict[str, Float[np.ndarray, " outputs"]]

ON_STEMS = ("rouge-stems", "length-ratio")  # These are given the batch as `stems.stemmed` makes it.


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
    verdict = {"discriminator": adversarial.probability(logits), "departure": parts["reward"] - scores}
    return parts | verdict | {"reward": scores}


def rouge_stems(stems: RewardBatch) -> Parts:
    """ROUGE-RP on stems, without punctuation. A model that is paid for each colon writes titles around them."""
    return {"reward": rouge_rp(stems)["reward"]}


def length_ratio(stems: RewardBatch) -> Parts:
    """An F1 gains by dropping each word that is in doubt. In a sum, this pays for words up to the reference's count."""
    outputs, references = rouge.lengths(stems.output_ids), rouge.lengths(stems.reference_ids)
    return {"reward": np.minimum(outputs / np.maximum(references, 1), 1)}


def by_name(beta: float) -> dict[str, Callable[[RewardBatch], Parts]]:
    return {
        "rouge-1": partial(rouge_n, n=1),
        "rouge-2": partial(rouge_n, n=2),
        "rouge-l": rouge_l,
        "rouge-rp": rouge_rp,
        ADVERSARIAL_REWARD: partial(rouge_rp_adv, beta=beta),
        "rouge-stems": rouge_stems,
        "length-ratio": length_ratio,
    }
