"""The LSTM cell, and a bidirectional LSTM over padded sequences. Gates are in the order input, forget, new, output."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float


class LSTMState(NamedTuple):
    hidden: Float[Array, "*batch size"]
    cell: Float[Array, "*batch size"]


def lstm_cell(gates: Float[Array, "*batch gates"], cell: Float[Array, "*batch size"]) -> LSTMState:
    admit, keep, new, emit = jnp.split(gates.astype(jnp.float32), 4, axis=-1)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * jnp.tanh(new)
    return LSTMState(_sigmoid(emit) * jnp.tanh(cell), cell)


def _sigmoid(logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return 0.5 * jnp.tanh(0.5 * logits) + 0.5


def open_forget_gate(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Float[Array, " gates"]:
    """A bias that starts the cell off remembering."""
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


class LSTM(nn.Module):
    """One direction. Padding leaves the state as it is, so it never reaches a real position."""

    size: int
    reverse: bool
    learned_start: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "time batch features"], mask: Bool[Array, "time batch"]
    ) -> tuple[Float[Array, "time batch size"], LSTMState]:
        input_gates = nn.Dense(4 * self.size, dtype=self.dtype, bias_init=open_forget_gate, name="input")(inputs)
        kernel = self.param("recurrent", nn.initializers.lecun_normal(), (self.size, 4 * self.size))
        start = jnp.zeros((2, self.size))
        if self.learned_start:
            start = self.param("start", nn.initializers.zeros, start.shape)
        state = LSTMState(*jnp.repeat(start[:, None], inputs.shape[1], axis=1))

        def step(state, inputs):
            gates, real = inputs
            new = lstm_cell(gates + state.hidden.astype(self.dtype) @ kernel.astype(self.dtype), state.cell)
            state = jax.tree.map(lambda new, old: jnp.where(real[:, None], new, old), new, state)
            return state, state.hidden

        final, states = jax.lax.scan(step, state, (input_gates, mask), reverse=self.reverse)
        return states, final


class BiLSTM(nn.Module):
    """Both directions side by side: each position's states, and each direction's last state."""

    size: int
    learned_start: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time features"], mask: Bool[Array, "batch time"]
    ) -> tuple[Float[Array, "batch time states"], LSTMState]:
        directions = [
            LSTM(self.size, name == "backward", self.learned_start, self.dtype, name=name)(
                inputs.swapaxes(0, 1), mask.T
            )
            for name in ("forward", "backward")
        ]
        states, final = jax.tree.map(lambda *halves: jnp.concatenate(halves, axis=-1), *directions)
        return states.swapaxes(0, 1), final
