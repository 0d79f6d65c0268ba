"""Le's syntax encoder (Figure 1): one for part-of-speech tags, one for dependency labels."""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.model.lstm import BiLSTM


class TagEncoder(nn.Module):
    config: ModelConfig
    tag_count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, tags: Int[Array, "batch source"], mask: Bool[Array, "batch source"]
    ) -> Float[Array, "batch source states"]:
        embedded = nn.Embed(self.tag_count, self.config.tag_embedding_size, name="embedding")(tags)
        states, _ = BiLSTM(self.config.tag_size, dtype=self.dtype, name="lstm")(embedded, mask)
        return states
