"""The reward that `rl.reward` names, with the parts that went into it."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsumm.config.schema import ADVERSARIAL_REWARD, BUILT_IN_REWARDS, RLConfig
from jaxsumm.rewards.adversarial import probability, rouge_rp_adv
from jaxsumm.rewards.custom import CustomReward, RewardBatch
from jaxsumm.rewards.rouge import lengths, repetition_rate, rouge_l, rouge_n

_NGRAM_SIZES = {"rouge-1": 1, "rouge-2": 2}


class Reward:
    """Scores hypotheses on the host. `version` is a hash of a user's module file, and None for a built-in reward."""

    def __init__(self, config: RLConfig) -> None:
        self._config = config
        self._custom = None if config.reward in BUILT_IN_REWARDS else CustomReward(config.reward)
        self.version = self._custom.version if self._custom else None

    def __call__(
        self,
        outputs: Int[np.ndarray, "batch hypotheses width"],
        references: Int[np.ndarray, "batch target"],
        real: Bool[np.ndarray, " batch"],
        discriminator_logits: Float[np.ndarray, "batch hypotheses"] | None,
        texts: Callable[[], RewardBatch],
    ) -> dict[str, Float[np.ndarray, "batch hypotheses"]]:
        """Return "reward", its parts, "length" and "repetition". Filler rows, where `real` is False, get 0.

        Only a user's function calls for `texts`: one entry for each hypothesis of each real row, in row-major order.
        """
        batch, hypotheses, width = outputs.shape
        rows = outputs[real].reshape(-1, width)
        parts = {"length": lengths(rows), "repetition": repetition_rate(rows)}
        if self._custom:
            parts["reward"] = self._custom(texts()) if len(rows) else np.zeros(0)
        else:
            logits = None if discriminator_logits is None else discriminator_logits[real].ravel()
            parts |= self._built_in(rows, references[real].repeat(hypotheses, axis=0), parts["repetition"], logits)
        filled = {name: np.zeros((batch, hypotheses), np.float32) for name in parts}
        for name, values in parts.items():
            filled[name][real] = values.reshape(-1, hypotheses)
        return filled

    def _built_in(
        self,
        outputs: Int[np.ndarray, "pairs width"],
        references: Int[np.ndarray, "pairs target"],
        repetition: Float[np.ndarray, " pairs"],
        logits: Float[np.ndarray, " pairs"] | None,
    ) -> dict[str, Float[np.ndarray, " pairs"]]:
        name = self._config.reward
        if n := _NGRAM_SIZES.get(name):
            rouge = rouge_n(outputs, references, n)
            return {"reward": rouge, f"rouge_{n}": rouge}
        rouge = rouge_l(outputs, references)
        if name == "rouge-l":
            return {"reward": rouge, "rouge_l": rouge}
        rouge_rp = (1 - repetition) * rouge  # Xu's eq. 12
        if name == "rouge-rp":
            return {"reward": rouge_rp, "rouge_l": rouge, "rouge_rp": rouge_rp}
        assert logits is not None, f"{ADVERSARIAL_REWARD} needs the discriminator's logits"
        reward = rouge_rp_adv(rouge_rp, logits, self._config.beta)
        return {
            "reward": reward,
            "rouge_l": rouge,
            "rouge_rp": rouge_rp,
            "discriminator": probability(logits),
            "departure": rouge_rp - reward,
        }
