"""Le's baseline in eager PyTorch: a peer to time jaxsumm against, and an independent check of its gradients.

It imports nothing from jaxsumm. `for_twin.py` writes the weights and batches that it reads.
"""

import platform
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from turns import Work, serve

PAD, UNK, BOS, EOS = 0, 1, 2, 3
_IMPOSSIBLE = -1e30
_DECODER_LAYERS = "bridge_hidden", "bridge_cell", "attention/key", "attention/query", "combine", "to_embedding", "gate"


class Batch(NamedTuple):
    """Host arrays, longest source first, and no wider than their longest row."""

    source: np.ndarray  # batch source
    target: np.ndarray  # batch time
    ends: np.ndarray  # batch 2: how many words the sample and the greedy output may have


class State(NamedTuple):
    """Each is "batch hyp size": an example's hypotheses share one copy of its memory."""

    hidden: Tensor
    cell: Tensor
    output: Tensor


class Encoded(NamedTuple):
    source: Tensor  # batch source
    memory: Tensor  # batch source size
    padding: Tensor  # batch 1 source: what attention adds to its scores
    state: State

    def start(self, hypotheses: int) -> State:
        return State(*(part.expand(-1, hypotheses, -1) for part in self.state))


class Twin(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], device: str) -> None:
        super().__init__()
        (words, width), size = weights["embedding"].shape, len(weights["decoder/combine/bias"])
        encoder_size = len(weights["encoder/lstm/forward/recurrent"])
        self.embedding = nn.Embedding(words, width)
        self.encoder = nn.LSTM(width, encoder_size, bidirectional=True, batch_first=True)
        self.encoder_start = nn.Parameter(torch.empty(2, 2, encoder_size))  # direction, h or c
        self.bridge_hidden, self.bridge_cell, self.key = (nn.Linear(2 * encoder_size, size, False) for _ in range(3))
        self.decoder = nn.LSTMCell(2 * width, size)
        self.query = nn.Linear(size, size, bias=False)
        self.combine = nn.Linear(2 * size, size)
        self.to_embedding = nn.Linear(size, width, bias=False)
        self.gate = nn.Linear(2 * size + 2 * width, 1)
        for name, parameter in self.named_parameters():
            if "bias_hh" in name:  # The model has one bias an LSTM.
                parameter.requires_grad_(False).zero_()
        for name, parts in self.by_jaxsumm_name(lambda parameter: parameter.detach()).items():
            for part, values in zip(parts, torch.tensor(weights[name]).split([len(p) for p in parts]), strict=True):
                part.copy_(values)
        self.device, self.packs = torch.device(device), device == "cuda"
        self.to(device)

    def by_jaxsumm_name(self, pick: Callable[[Tensor], Tensor]) -> dict[str, list[Tensor]]:
        """Views of `pick(parameter)` which, stacked, have the layout of jaxsumm's weight of each name."""
        tensors = {name: pick(parameter) for name, parameter in self.named_parameters() if parameter.requires_grad}
        views = {
            "embedding": [tensors["embedding.weight"]],
            "decoder/lstm/kernel": [tensors["decoder.weight_ih"].T, tensors["decoder.weight_hh"].T],
            "decoder/lstm/bias": [tensors["decoder.bias_ih"]],
            "decoder/combine/bias": [tensors["combine.bias"]],
            "decoder/gate/bias": [tensors["gate.bias"]],
        }
        for name in _DECODER_LAYERS:
            views[f"decoder/{name}/kernel"] = [tensors[f"{name.removeprefix('attention/')}.weight"].T]
        for index, (direction, suffix) in enumerate({"forward": "l0", "backward": "l0_reverse"}.items()):
            views[f"encoder/lstm/{direction}/input/kernel"] = [tensors[f"encoder.weight_ih_{suffix}"].T]
            views[f"encoder/lstm/{direction}/input/bias"] = [tensors[f"encoder.bias_ih_{suffix}"]]
            views[f"encoder/lstm/{direction}/recurrent"] = [tensors[f"encoder.weight_hh_{suffix}"].T]
            views[f"encoder/lstm/{direction}/start"] = [tensors["encoder_start"][index]]
        return views

    def put(self, array: np.ndarray) -> Tensor:
        """Copy to the device without waiting for it."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor

    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding(ids.masked_fill(ids >= self.embedding.num_embeddings, UNK))

    def encode(self, host_source: np.ndarray) -> Encoded:
        source = self.put(host_source)
        real = (source != PAD)[..., None]
        start = [part[:, None].repeat(1, len(source), 1) for part in self.encoder_start.unbind(1)]
        if self.packs:
            lengths = torch.from_numpy((host_source != PAD).sum(1))
            packed, final = self.encoder(pack_padded_sequence(self.embed(source), lengths, batch_first=True), start)
            states, _ = pad_packed_sequence(packed, batch_first=True)
            hidden, cell = (torch.cat(part.unbind(), -1) for part in final)
        else:
            states, hidden, cell = self._read_unpacked(self.embed(source), real, start)
        memory, hidden, cell = self.key(states), self.bridge_hidden(hidden), self.bridge_cell(cell)
        output = self._output_vector(hidden, (memory * real).sum(1) / real.sum(1))
        padding = torch.where(real.mT, 0, -torch.inf).to(memory.dtype)
        return Encoded(source, memory, padding, State(hidden[:, None], cell[:, None], output[:, None]))

    def _read_unpacked(self, words: Tensor, real: Tensor, start: list[Tensor]) -> list[Tensor]:
        """On a CPU, packing costs `nn.LSTM` its fused oneDNN kernel, which is several times faster.

        So each direction reads rows that end in their padding, where one more input holds the cell as it is.
        """
        inputs, last = torch.cat([words, ~real], -1), real.sum(1) - 1
        rows, places = torch.arange(len(words))[:, None], torch.arange(words.shape[1]).expand(len(words), -1)
        orders = places, torch.where(places <= last, last - places, places)
        hold = torch.tensor([-1e4, 1e4, 0, 0]).repeat_interleave(self.encoder.hidden_size)[:, None]
        directions = []
        for index, (order, (input_weight, *others)) in enumerate(zip(orders, self.encoder.all_weights, strict=True)):
            weights, first = [torch.cat([input_weight, hold], 1), *others], [part[index, None] for part in start]
            # With biases, one layer, no dropout, training, one direction, batch first.
            states, _, cell = torch.lstm(inputs[rows, order], first, weights, True, 1, 0.0, True, False, True)
            directions.append((states[rows, order], states[rows, last][:, 0], cell[0]))
        return [torch.cat(halves, -1) for halves in zip(*directions, strict=True)]

    def step(self, encoded: Encoded, state: State, word: Tensor) -> tuple[State, Tensor, Tensor]:
        """The next state, the attention, and the features that the copy gate reads."""
        inputs = torch.cat([word, state.output], -1)
        new = self.decoder(inputs.flatten(0, 1), (state.hidden.flatten(0, 1), state.cell.flatten(0, 1)))
        hidden, cell = (part.view(state.hidden.shape) for part in new)
        scores = torch.baddbmm(encoded.padding, self.query(hidden), encoded.memory.mT)
        attention = scores.softmax(-1, dtype=torch.float32)
        context = attention @ encoded.memory
        features = torch.cat([context, hidden, inputs], -1)
        return State(hidden, cell, self._output_vector(hidden, context)), attention, features

    def _output_vector(self, hidden: Tensor, context: Tensor) -> Tensor:
        return self.to_embedding(self.combine(torch.cat([hidden, context], -1)).tanh())

    def log_probs(self, encoded: Encoded, host_tokens: np.ndarray, mask: np.ndarray) -> Tensor:
        """Teacher forcing along "batch hyp time" tokens. Only those in `mask` are projected, and returned in a row."""
        tokens, real = self.put(host_tokens), self.put(np.flatnonzero(mask))
        state, steps = encoded.start(tokens.shape[1]), []
        for word in self.embed(F.pad(tokens[..., :-1], (1, 0), value=BOS)).unbind(2):
            state, attention, features = self.step(encoded, state, word)
            steps.append((state.output, attention, features))
        outputs, attention, features = (torch.stack(parts, 2) for parts in zip(*steps, strict=True))
        attended = (attention * (tokens[..., None] == encoded.source[:, None, None])).sum(-1)
        outputs, gate, attended, tokens = (
            part.flatten(0, 2).index_select(0, real) for part in (outputs, self.gate(features), attended, tokens)
        )
        gate, copy_only = gate[:, 0].float(), tokens >= self.embedding.num_embeddings
        logits = F.linear(outputs, self.embedding.weight)
        generated = F.logsigmoid(gate) - F.cross_entropy(logits, tokens.masked_fill(copy_only, UNK), reduction="none")
        copied = F.logsigmoid(-gate) + attended.clamp(min=1e-30).log()
        return generated.masked_fill(copy_only, _IMPOSSIBLE).logaddexp(copied.masked_fill(attended == 0, _IMPOSSIBLE))

    @torch.no_grad()
    def rollout(self, encoded: Encoded, host_ends: np.ndarray) -> np.ndarray:
        """A sample and the greedy output of each example, in one loop. Those that have ended are not projected."""
        state, ends = encoded.start(2), self.put(host_ends)
        words, alive, written = torch.full_like(ends, BOS), torch.ones_like(ends, dtype=torch.bool), []
        while any(counts := alive.sum(0).tolist()):
            hypotheses, rows = alive.T.nonzero(as_tuple=True)  # The samples come first.
            state, attention, features = self.step(encoded, state, self.embed(words))
            gate = self.gate(features)[rows, hypotheses].float()
            # Scaling the attention by the odds of copying spares a pass over the vocabulary.
            copied = attention[rows, hypotheses] * (-gate).clamp(max=60).exp()
            logits = F.linear(state.output[rows, hypotheses], self.embedding.weight)
            odds = F.pad(logits.softmax(-1, dtype=torch.float32), (0, copied.shape[1]))
            sampled, greedy = odds.scatter_add_(1, encoded.source[rows], copied).split(counts)
            words = torch.full_like(words, PAD)
            words[rows, hypotheses] = torch.cat([_draw(sampled), greedy.max(-1).indices])
            words = words.masked_fill(alive & (ends <= len(written)), EOS)
            alive = alive & (words != EOS)
            written.append(words)
        return torch.stack(written, -1).cpu().numpy()


def _draw(odds: Tensor) -> Tensor:
    """By the inverse of the cumulative distribution, as `torch.multinomial` draws a number for every word."""
    cumulative = odds.cumsum(-1)
    return torch.searchsorted(cumulative, (1 - torch.rand_like(odds[:, :1])) * cumulative[:, -1:])[:, 0]


def written_positions(tokens: np.ndarray) -> np.ndarray:
    """Up to and including the first end token."""
    return (tokens == EOS).cumsum(-1) - (tokens == EOS) == 0


def rouge_l(outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """F1 of "batch hyp time" outputs. The table of common subsequences gains a row at a time, for all pairs at once."""
    in_output = written_positions(outputs) & (outputs != EOS)
    words = np.where(in_output & (outputs > EOS), outputs, -1).T.copy()
    references = target.T.copy()[:, None]
    row = np.zeros((len(references) + 1, *words.shape[1:]), np.int16)
    for word in words:
        row[1:] = np.maximum.accumulate(np.maximum(row[1:], row[:-1] + (references == word)))
    lengths = in_output.sum(-1) + ((target != PAD) & (target != EOS)).sum(-1, keepdims=True)
    return 2 * row[-1].T / np.maximum(lengths, 1)


class Trainer:
    def __init__(self, model: Twin, precision: str, learning_rate: float, clip_norm: float, alpha: float) -> None:
        self.model, self.clip_norm, self.alpha = model, clip_norm, alpha
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.adam = torch.optim.Adam(self.trained, learning_rate, fused=True)
        self.autocast = torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16")

    def ml(self, batch: Batch) -> dict[str, Tensor]:
        target = batch.target[:, None]
        with self.autocast:
            loss = -self.model.log_probs(self.model.encode(batch.source), target, target != PAD).mean()
        return self._update(loss)

    def rl(self, batch: Batch, outputs: np.ndarray | None = None) -> dict[str, Tensor]:
        """(1 - alpha) XENT + alpha RL. The rollout and both terms share one encoding, and the terms one loop."""
        with self.autocast:
            encoded = self.model.encode(batch.source)
            outputs = self.model.rollout(encoded, batch.ends) if outputs is None else outputs
        rewards, drawn = rouge_l(outputs, batch.target), written_positions(outputs[:, 0])
        drawn, known = drawn[:, : drawn.sum(1).max()], batch.target != PAD
        tokens = _side_by_side(outputs[:, 0, : drawn.shape[1]], batch.target)
        policy = self.alpha * (rewards[:, :1] - rewards[:, 1:]) * drawn / drawn.sum()
        weights, mask = _side_by_side(policy, (1 - self.alpha) * known / known.sum()), _side_by_side(drawn, known)
        with self.autocast:  # Entered anew, to forget the weights that the rollout cast without gradients.
            log_probs = self.model.log_probs(encoded, tokens, mask)
        return self._update(-log_probs @ self.model.put(weights[mask].astype(np.float32)))

    def _update(self, loss: Tensor) -> dict[str, Tensor]:
        self.adam.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.trained, self.clip_norm)
        self.adam.step()
        return {"loss": loss.detach(), "gradient_norm": norm}


def _side_by_side(*parts: np.ndarray) -> np.ndarray:
    width = max(part.shape[1] for part in parts)
    return np.stack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts], axis=1)


def _load(folder: str, device: str, tf32: bool) -> tuple[Twin, list[Batch]]:
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    arrays = np.load(f"{folder}/batches.npz")
    batches = [Batch(*(arrays[f"{name}{i}"] for name in Batch._fields)) for i in range(len(arrays) // 3)]
    return Twin(np.load(f"{folder}/weights.npz"), device), batches


def prepare(work: str, folder: str, device: str, precision: str, **settings: float) -> Work:
    model, batches = _load(folder, device, tf32=True)
    step = getattr(Trainer(model, precision, **settings), work)
    size = {
        "examples": sum(len(batch.source) for batch in batches),
        "source_tokens": sum(int((batch.source != PAD).sum()) for batch in batches),
        "target_tokens": sum(int((batch.target != PAD).sum()) for batch in batches),
    }

    def one_round() -> dict[str, Any]:
        start = time.perf_counter()
        losses = torch.stack([step(batch)["loss"] for batch in batches])
        if not losses.isfinite().all():  # Reading this waits for the device, the last update included.
            raise FloatingPointError(f"the twin's losses are {losses.tolist()}")
        return size | {"seconds": time.perf_counter() - start}

    return one_round


def check(work: str, folder: str, device: str, packs: bool = False, **settings: float) -> dict[str, float]:
    """One exact float32 step, on jaxsumm's own samples. It leaves its clipped gradients in the folder."""
    model, (batch,) = _load(folder, device, tf32=False)
    model.packs |= packs
    trainer, figures = Trainer(model, "float32", **settings), {}
    if work == "ml":
        metrics = trainer.ml(batch)
    else:
        outputs = np.load(f"{folder}/outputs.npy")
        greedy = _side_by_side(model.rollout(model.encode(batch.source), batch.ends)[:, 1], outputs[:, 1])
        forced = np.arange(greedy.shape[-1]) >= batch.ends[:, 1:]
        figures["same_greedy_outputs"] = float(((greedy[:, 0] == greedy[:, 1]) | forced).all(-1).mean())
        metrics = trainer.rl(batch, outputs)
    gradients = model.by_jaxsumm_name(lambda parameter: parameter.grad.cpu())
    np.savez(f"{folder}/gradients.npz", **{name: torch.cat(parts).numpy() for name, parts in gradients.items()})
    return figures | {name: value.item() for name, value in metrics.items()}


def describe() -> dict[str, Any]:
    return {
        "versions": {"torch": torch.__version__, "python": platform.python_version()},
        "threads": torch.get_num_threads(),
        "model": "The same weights and losses, in eager mode. Its batches are built before the clock starts.",
    }


if __name__ == "__main__":
    serve(prepare, check=check, describe=describe)
