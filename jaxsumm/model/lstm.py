"""The LSTM cell, and a bidirectional LSTM over padded sequences. Gates are in the order input, forget, new, output."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxsumm.model.late_gradients import Multiply, scan_with_late_gradients
from jaxsumm.model.products import on_rows
from jaxsumm.platforms import tuning

_READING_ORDERS = {"forward": slice(None), "backward": slice(None, None, -1)}


class LSTMState(NamedTuple):
    hidden: Float[Array, "*batch size"]
    cell: Float[Array, "*batch size"]


def lstm_cell(gates: Float[Array, "*batch gates"], cell: Float[Array, "*batch size"]) -> LSTMState:
    admit, keep, new, emit = jnp.split(gates.astype(jnp.float32), 4, axis=-1)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * jnp.tanh(new)
    return LSTMState(_sigmoid(emit) * jnp.tanh(cell), cell)


def _sigmoid(logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logistic function through tanh, which XLA computes without an exponential."""
    return 0.5 * jnp.tanh(0.5 * logits) + 0.5


def open_forget_gate(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Float[Array, " gates"]:
    """A bias that starts the cell off remembering."""
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


@partial(jax.checkpoint, prevent_cse=False)  # Redoing the gates is cheaper than storing them for the gradient.
def _advance(state: LSTMState, gates: Float[Array, "*batch gates"], real: Bool[Array, " *batch"]) -> LSTMState:
    """Padding leaves the state as it is, so it never reaches a real position."""
    return jax.tree.map(lambda new, old: jnp.where(real[..., None], new, old), lstm_cell(gates, state.cell), state)


class Direction(nn.Module):
    """What one direction's loop needs: the inputs' share of every step's gates, its kernel and its first state."""

    size: int
    learned_start: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "time batch features"]
    ) -> tuple[Float[Array, "time batch gates"], Float[Array, "size gates"], LSTMState]:
        gates = on_rows(nn.Dense(4 * self.size, dtype=self.dtype, bias_init=open_forget_gate, name="input"), inputs)
        kernel = self.param("recurrent", nn.initializers.lecun_normal(), (self.size, 4 * self.size))
        start = jnp.zeros((2, self.size))
        if self.learned_start:
            start = self.param("start", nn.initializers.zeros, start.shape)
        return gates, kernel, LSTMState(*jnp.repeat(start[:, None], inputs.shape[1], axis=1))


class BiLSTM(nn.Module):
    """Each position's two states, and each direction's last. One loop runs both, so that their work can overlap."""

    size: int
    learned_start: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time features"], mask: Bool[Array, "batch time"]
    ) -> tuple[Float[Array, "batch time states"], LSTMState]:
        directions = []
        for name, order in _READING_ORDERS.items():
            direction = Direction(self.size, self.learned_start, self.dtype, name=name)
            gates, kernel, start = direction(inputs.swapaxes(0, 1)[order])
            directions.append(_Reading(kernel, start, (gates, mask.T[order])))
        read = _read_as_one(directions, self.dtype) if tuning().batches else _read(directions, self.dtype)
        orders = zip(read, _READING_ORDERS.values(), strict=True)
        halves = [(hidden[order].swapaxes(0, 1), final) for (final, hidden), order in orders]
        return jax.tree.map(lambda *both: jnp.concatenate(both, axis=-1), *halves)


class _Reading(NamedTuple):
    kernel: Float[Array, "*stack size gates"]
    start: LSTMState
    steps: tuple[Float[Array, "time *rows gates"], Bool[Array, "time *rows"]]


def _read(readings: list[_Reading], dtype: DTypeLike) -> list[tuple[LSTMState, Array]]:
    """Each one's last state, and its hidden vector at every step."""
    kernels, start, steps = map(list, zip(*readings, strict=True))

    def step(multiply: Multiply, states: list[LSTMState], inputs: list[Any]) -> tuple[Any, Any]:
        states = [
            _advance(state, gates + multiply(state.hidden, kernel, None, dtype), real)
            for kernel, state, (gates, real) in zip(kernels, states, inputs, strict=True)
        ]
        return states, [state.hidden.astype(dtype) for state in states]

    return list(zip(*scan_with_late_gradients(step, kernels, start, steps), strict=True))


def _read_as_one(readings: list[_Reading], dtype: DTypeLike) -> list[tuple[LSTMState, Array]]:
    def stacked(field: str, axis: int = 0) -> Any:
        return jax.tree.map(lambda *each: jnp.stack(each, axis), *(getattr(one, field) for one in readings))

    ((final, hidden),) = _read([_Reading(stacked("kernel"), stacked("start"), stacked("steps", 1))], dtype)
    return [(LSTMState(final.hidden[each], final.cell[each]), hidden[:, each]) for each in range(len(readings))]
