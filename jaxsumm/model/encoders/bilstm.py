"""Both papers' word encoder."""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxsumm.config import ModelConfig
from jaxsumm.model.lstm import BiLSTM, LSTMState


class BiLSTMEncoder(nn.Module):
    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch source features"], mask: Bool[Array, "batch source"]
    ) -> tuple[Float[Array, "batch source states"], LSTMState]:
        """A state for each position, and a summary of the source that the decoder starts from."""
        return BiLSTM(self.config.encoder_size, learned_start=True, dtype=self.dtype, name="lstm")(inputs, mask)
