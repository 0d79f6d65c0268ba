"""The judge: a pretrained, instruction-tuned T5 that is asked whether a source entails a headline."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxsumm.data.bucketing import padded_width
from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD, Batch, Params, padded
from jaxsumm.platforms import tuning
from jaxsumm.pretrained.architecture import in_precision
from jaxsumm.pretrained.origin import Origin
from jaxsumm.pretrained.t5 import T5
from jaxsumm.text.cleaning import clean, lower_case
from jaxsumm.text.tokens import is_in_capitals

_QUESTION = "Premise: {source}\nHypothesis: {headline}.\nDoes the premise entail the hypothesis? yes or no"
_ANSWERS = ["yes", "no"]
_MAX_PIECES = 512  # T5 was pretrained on no longer texts.
_MAX_UNKNOWN_LETTERS = 0.1  # As a share of a text's letters.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 16_384  # In one device's batch.
_PRECISION = "bfloat16"
_in_use: dict[str, "Judge"] = {}  # By name. There is one at most.


class Judge:
    """It runs on all of this host's devices, and is compiled once for each padded width."""

    def __init__(self, origin: Origin, params: Params) -> None:
        from sentencepiece import SentencePieceProcessor

        self._pieces = SentencePieceProcessor(model_proto=origin.pieces)
        self._has_piece = cache(lambda letter: self._pieces.unk_id() not in self._pieces.encode(letter))
        self._t5 = T5(origin.architecture, origin.special, _PRECISION)
        mesh, whole, by_rows = Mesh(np.array(jax.local_devices()), ("rows",)), PartitionSpec(), PartitionSpec("rows")
        self._params = jax.device_put(params, NamedSharding(mesh, whole))
        ask = partial(_log_odds, self._t5, padded(self._pieces.encode(_ANSWERS)))
        self._ask = jax.jit(
            jax.shard_map(ask, mesh=mesh, in_specs=(whole, by_rows), out_specs=by_rows, check_vma=False)
        )

    def probabilities(self, sources: Sequence[str], headlines: Sequence[str]) -> Float[np.ndarray, " pairs"]:
        """The sigmoid of `log_odds`."""
        return 0.5 + 0.5 * np.tanh(0.5 * self.log_odds(sources, headlines))

    def log_odds(self, sources: Sequence[str], headlines: Sequence[str]) -> Float[np.ndarray, " pairs"]:
        """log P(yes) - log P(no) for each pair. It is NaN if the judge cannot read both texts whole."""
        pairs = list(zip(sources, headlines, strict=True))
        texts = {text: self._readable(text) for text in {*sources, *headlines}}
        found, questions = {}, {}
        for pair in dict.fromkeys(pairs):
            source, headline = texts[pair[0]], texts[pair[1]]
            if not source or headline is None:
                found[pair] = np.nan
            elif not any(map(str.isalnum, headline)):  # Any source entails a headline that says nothing.
                found[pair] = -np.inf
            else:
                questions[pair] = _QUESTION.format(source=source, headline=headline.removesuffix("."))
        found.update(zip(questions, self._answers(list(questions.values())), strict=True))
        return np.array([found[pair] for pair in pairs], np.float64)

    def _readable(self, text: str) -> str | None:
        """The text as the judge reads it best, or None if it is too long or in another script."""
        from anyascii import anyascii

        text = clean(text)
        text = lower_case(text) if is_in_capitals(text) else text
        letters = list(filter(str.isalpha, text))
        if sum(not self._has_piece(letter) for letter in letters) > _MAX_UNKNOWN_LETTERS * len(letters):
            return None
        text = "".join(character if self._has_piece(character) else anyascii(character) for character in text)
        return text if len(self._pieces.encode(text)) <= _MAX_PIECES else None

    def _answers(self, questions: list[str]) -> Float[np.ndarray, " questions"]:
        ids = [[*self._pieces.encode(question), self._t5.special.end] for question in questions]
        by_width = defaultdict(list)
        for index, question in enumerate(ids):
            by_width[padded_width(len(question))].append(index)
        tokens, batches = _CPU_TOKENS if tuning().shares_cores else _ACCELERATOR_TOKENS, []
        for width, indices in by_width.items():
            rows = jax.local_device_count() * (tokens // width)
            for chosen in (indices[start : start + rows] for start in range(0, len(indices), rows)):
                batches.append((chosen, self._ask(self._params, padded([ids[index] for index in chosen], rows, width))))
        answers = np.zeros(len(questions))
        for chosen, log_odds in batches:  # All the batches were sent before the first is waited for.
            answers[chosen] = np.asarray(log_odds)[: len(chosen)]
        return answers


def load_judge(name: str) -> Judge:
    """`name` is the setting `judge.model`. A reward, a metric and a reranker in one process share the one judge."""
    if name not in _in_use:
        try:
            origin = Origin.fetch(name)
            params = origin.weights(_PRECISION)
        except UserError as error:
            raise UserError(str(error).replace("model.pretrained", "judge.model", 1)) from None
        use_judge(name, Judge(origin, params))
    return _in_use[name]


def use_judge(name: str, judge: Judge) -> None:
    """Have `load_judge` give this one."""
    _in_use.clear()
    _in_use[name] = judge


def _log_odds(
    t5: T5, answers: Int[np.ndarray, "2 time"], params: Params, questions: Int[Array, "batch source"]
) -> Float[Array, " batch"]:
    source: Any = questions
    params = in_precision(params, _PRECISION)  # A run's frozen weights may be in float32, and must answer alike.
    memory = t5.encode(params, Batch(source, {}, source[:, :0]))
    tokens = jnp.broadcast_to(answers, (len(questions), *answers.shape))
    yes, no = jnp.where(tokens != PAD, t5.score(params, memory, tokens, tokens != PAD).log_probs, 0).sum(-1).T
    return yes - no
