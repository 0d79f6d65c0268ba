"""The LSTM cell, and a bidirectional LSTM over padded sequences."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxsumm.model.cpu_kernels import on_rows, sigmoid
from jaxsumm.model.late_gradients import Matmul, scan_with_late_gradients
from jaxsumm.platforms import tuning

_READING_ORDERS = {"forward": slice(None), "backward": slice(None, None, -1)}


class LSTMState(NamedTuple):
    hidden: Float[Array, "*batch size"]
    cell: Float[Array, "*batch size"]


def lstm_cell(gates: Float[Array, "*batch gates"], cell: Float[Array, "*batch size"]) -> LSTMState:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates.astype(jnp.float32), 4, axis=-1)
    cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * jnp.tanh(candidate)
    return LSTMState(sigmoid(output_gate) * jnp.tanh(cell), cell)


def open_forget_gate(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Float[Array, " gates"]:
    """The initial bias: 1 for the forget gate and 0 for the rest, so that an untrained cell keeps its contents."""
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


@partial(jax.checkpoint, prevent_cse=False)  # Recomputing the gates is cheaper than storing them for the gradient.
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
    """Gives both directions' states at each position, and their last states. One loop runs both directions."""

    size: int
    learned_start: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time features"], mask: Bool[Array, "batch time"]
    ) -> tuple[Float[Array, "batch time states"], LSTMState]:
        recurrences = []
        for name, order in _READING_ORDERS.items():
            direction = Direction(self.size, self.learned_start, self.dtype, name=name)
            gates, kernel, start = direction(inputs.swapaxes(0, 1)[order])
            recurrences.append(_Recurrence(kernel, start, (gates, mask.T[order])))
        run = _run_stacked if tuning().batches else _run
        results = zip(run(recurrences, self.dtype), _READING_ORDERS.values(), strict=True)
        halves = [(hidden[order].swapaxes(0, 1), final) for (final, hidden), order in results]
        return jax.tree.map(lambda *both: jnp.concatenate(both, axis=-1), *halves)


class _Recurrence(NamedTuple):
    kernel: Float[Array, "*stack size gates"]
    start: LSTMState
    steps: tuple[Float[Array, "time *rows gates"], Bool[Array, "time *rows"]]


def _run(recurrences: list[_Recurrence], dtype: DTypeLike) -> list[tuple[LSTMState, Array]]:
    """For each recurrence, its last state and its hidden vector at every step."""
    layers = [{"kernel": each.kernel} for each in recurrences]
    start = [each.start for each in recurrences]
    steps = [each.steps for each in recurrences]

    def step(matmul: Matmul, states: list[LSTMState], inputs: list[Any]) -> tuple[Any, Any]:
        states = [
            _advance(state, gates + matmul((index,), state.hidden, dtype), real)
            for index, (state, (gates, real)) in enumerate(zip(states, inputs, strict=True))
        ]
        return states, [state.hidden.astype(dtype) for state in states]

    finals, hidden = scan_with_late_gradients(step, layers, start, steps)
    return list(zip(finals, hidden, strict=True))


def _run_stacked(recurrences: list[_Recurrence], dtype: DTypeLike) -> list[tuple[LSTMState, Array]]:
    """`_run` with one batched matmul for all recurrences, so that an accelerator launches fewer kernels."""

    def stacked(field: str, axis: int = 0) -> Any:
        return jax.tree.map(lambda *each: jnp.stack(each, axis), *(getattr(one, field) for one in recurrences))

    ((final, hidden),) = _run([_Recurrence(stacked("kernel"), stacked("start"), stacked("steps", 1))], dtype)
    return [(LSTMState(final.hidden[index], final.cell[index]), hidden[:, index]) for index in range(len(recurrences))]
