import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike


class Convolutional(nn.Module):
    dtype: DTypeLike
    width: int = 256
    layers: int = 2

    @nn.compact
    def __call__(self, inputs, mask):
        real = mask[..., None]
        states = nn.Dense(self.width, dtype=self.dtype)(inputs) * real
        for _ in range(self.layers):
            change = nn.gelu(nn.Conv(self.width, kernel_size=(5,), dtype=self.dtype)(states))
            states += nn.Dropout(0.1)(change) * real
        mean = states.sum(1, dtype=jnp.float32) / jnp.maximum(real.sum(1), 1)
        return states, (mean, mean)
