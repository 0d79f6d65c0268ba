"""jaxsumm's side of T5's peers: our rounds on a run's own corpus, and the same work as a job for them."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from peers.turns import timed

from jaxsumm import Summarizer, UserError
from jaxsumm.config import load_config
from jaxsumm.data.store import Store
from jaxsumm.pretrained.adapters import split_base
from jaxsumm.timing.harness import StepTimer
from jaxsumm.training import devices
from jaxsumm.training.phases import LikelihoodPhase

Figures = dict[str, Any]
_STEPS_TO_CHOOSE_FROM = 64


def prepare(work: str, summarizer: Summarizer, store: Store, batches: int) -> tuple[Callable[[], Figures], Figures]:
    """A function that does one round, and the arguments of a peer's `prepare`."""
    one_round, job = (_training if work == "ml" else _decoding)(work, summarizer, store, batches)
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    return one_round, job | {"work": work, "device": device, "precision": summarizer.config.precision}


def _training(work: str, summarizer: Summarizer, store: Store, batches: int) -> tuple[Callable[[], Figures], Figures]:
    """A peer gets the same examples in each step, padded only to their longest. Both take Adam's step."""
    plain = {"steps": 10**6, "optimizer": "adam", "warmup": 0, "weight_decay": 0, "label_smoothing": 0}
    config = load_config(summarizer.config, {"ml": plain | {"learning_rate": 1e-5}})
    phase = LikelihoodPhase(config, store.examples("train", summarizer.vocabulary))
    base, weights = split_base(summarizer.params)
    phase.base = devices.replicate(base)
    timer = StepTimer(phase, phase.initial_state({"generator": jax.device_get(weights)}))
    # Choose batches at evenly spaced quantiles of width, so that a few of them represent the whole epoch.
    by_width = sorted(range(1, _STEPS_TO_CHOOSE_FROM + 1), key=lambda step: phase.batches.batch(step)[1])
    steps = [by_width[int((index + 0.5) * len(by_width) / batches)] for index in range(batches)]
    loaded = [phase.load(step)[2].batch for step in steps]
    pairs = [
        [[row[row > 0].tolist() for row in ids[each.real]] for ids in (each.source, each.target)] for each in loaded
    ]
    sources, targets = ([ids for pair in pairs for ids in pair[side]] for side in (0, 1))

    def one_round() -> Figures:
        start = time.perf_counter()
        timer.seconds_for(steps)
        return timed(start, sources, targets)

    job = {key: getattr(config.ml, key) for key in ("learning_rate", "clip_norm", "dropout")}
    return one_round, job | {"batches": pairs, "frozen": config.model.frozen_tables, "rank": config.model.lora_rank}


def _decoding(work: str, summarizer: Summarizer, store: Store, batches: int) -> tuple[Callable[[], Figures], Figures]:
    """Ours goes from raw text to printed headlines. A peer only goes from ids to ids."""
    config, examples = summarizer.config, store.examples("valid", summarizer.vocabulary)
    if config.decode.block_ngrams or config.decode.min_words or config.decode.max_words or config.decode.max_chars:
        raise UserError("the peers are timed without decode.block_ngrams or a length in words or characters")
    beam = 1 if work == "greedy" else max(config.decode.beam_size or 1, 4)
    search = {"beam_size": beam, "batch_size": config.batch_size, "length_penalty": 0, "keep_denials": False}
    search |= {"mbr_over_beam": False, "judge_weight": 0}  # The peers print the most probable hypothesis.
    summarizer = replace(summarizer, config=load_config(config, {"decode": search}))
    texts = list(map(examples.source_text, range(min(batches * config.batch_size, len(examples)))))
    sources = list(map(summarizer.tokenizer.source_ids, summarizer.read(texts)))

    def one_round() -> Figures:
        start = time.perf_counter()
        read = summarizer.read(texts)
        decoded = np.asarray(summarizer.decode(read))[:, 0]
        summarizer.detokenize(decoded, read)
        outputs = [row[row > 0].tolist() for row in decoded]
        return timed(start, sources, outputs) | {"outputs": outputs}

    lengths = [config.decode.min_length, config.decode.max_length]
    return one_round, {"sources": sources, "batch_size": config.batch_size, "beam_size": beam, "lengths": lengths}
