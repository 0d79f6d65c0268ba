"""OpenNMT-py's nearest model to Le's, timed through its own trainer and translator."""

import io
import json
import logging
import platform
import time
from argparse import Namespace
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import onmt
import torch
from onmt.constants import CorpusTask
from onmt.inputters.dynamic_iterator import build_dynamic_dataset_iter
from onmt.model_builder import build_model
from onmt.opts import train_opts, translate_opts
from onmt.train_single import _init_train
from onmt.trainer import build_trainer
from onmt.translate import GNMTGlobalScorer, GreedySearch, Translator
from onmt.utils.misc import set_random_seed
from onmt.utils.optimizers import Optimizer
from onmt.utils.parse import ArgumentParser
from turns import Work, serve

SETTINGS = (
    "-copy_attn -reuse_copy_attn -share_vocab -share_embeddings -encoder_type brnn -layers 1 -word_vec_size 128 "
    "-hidden_size 256 -global_attention general -dropout 0 -attention_dropout 0 "
    "-optim adam -learning_rate 0.001 -max_grad_norm 2 -normalization tokens -num_workers 0"
)
_SPECIAL_TOKENS = 4


def prepare(work: str, folder: str, batches: int, beam_size: int | None, ends: list[int]) -> Work:
    """`ends` has, for each row of a batch, the number of words to write there."""
    set_random_seed(1, False)
    options = _training_options(Path(folder), batch_size=len(ends))
    _, vocabularies, transforms = _init_train(options)
    model = build_model(options, options, vocabularies, None, -1)
    if work == "ml":
        one_round = _training(options, model, vocabularies, transforms, batches)
    else:
        one_round = _decoding(options, model, vocabularies, Path(folder, "sources"), beam_size, ends)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return lambda: one_round() | {"parameters": parameters}


def _training_options(folder: Path, batch_size: int) -> Namespace:
    words, pairs = (len((folder / name).read_text().splitlines()) for name in ("vocabulary", "sources"))
    corpus = {"corpus": {"path_src": str(folder / "sources"), "path_tgt": str(folder / "targets"), "weight": 1}}
    sizes = f"-src_vocab_size {words + _SPECIAL_TOKENS} -batch_size {batch_size} -bucket_size {pairs}"
    files = "-data", json.dumps(corpus), "-src_vocab", str(folder / "vocabulary")
    options = _parse(train_opts, *SETTINGS.split(), *sizes.split(), *files)
    ArgumentParser.validate_train_opts(options)
    ArgumentParser.update_model_opts(options)
    ArgumentParser.validate_model_opts(options)
    return options


def _parse(add_options: Callable[[ArgumentParser], None], *arguments: str) -> Namespace:
    parser = ArgumentParser()
    add_options(parser)
    return parser.parse_args(list(arguments))


def _training(options: Namespace, model: Any, vocabularies: Any, transforms: Any, count: int) -> Work:
    trainer = build_trainer(options, -1, model, vocabularies, Optimizer.from_opt(model, options))
    iterator = build_dynamic_dataset_iter(options, transforms, vocabularies, task=CorpusTask.TRAIN, copy=True)
    epoch = list(islice(iterator, options.bucket_size // options.batch_size))
    # Choose batches at evenly spaced quantiles of width, so that a few of them represent the whole epoch.
    epoch.sort(key=lambda pair: (pair[0]["tgt"].shape[1], pair[0]["src"].shape[1]))
    batches = [epoch[int((index + 0.5) * len(epoch) / count)] for index in range(count)]

    def one_round() -> dict[str, Any]:
        start = time.perf_counter()
        done = trainer.train(batches, train_steps=0)
        seconds = time.perf_counter() - start
        tokens = {"source_tokens": done.n_src_words, "target_tokens": done.n_words}
        return {"seconds": seconds, "examples": done.n_sents} | tokens

    return one_round


def _decoding(
    trained: Namespace, model: Any, vocabularies: Any, sources: Path, beam_size: int, ends: list[int]
) -> Work:
    """From tokenised lines to printed headlines."""
    settings = f"-batch_size {len(ends)} -beam_size {beam_size} -random_sampling_topk {int(beam_size == 1)}"
    limits = "-max_length 31 -max_length_ratio 0 -length_penalty none"
    options = _parse(translate_opts, "-model", "in memory", "-src", str(sources), *settings.split(), *limits.split())
    scorer = GNMTGlobalScorer.from_opt(options)
    translator = Translator.from_opt(model.eval(), vocabularies, options, trained, scorer, report_score=False)
    _pace(translator, torch.tensor(ends))
    lines = sources.read_text().splitlines()
    size = {"examples": len(lines), "source_tokens": sum(len(line.split()) for line in lines)}

    def one_round() -> dict[str, Any]:
        translator.out_file, start = io.StringIO(), time.perf_counter()
        batches = build_dynamic_dataset_iter(options, {}, vocabularies, task=CorpusTask.INFER, copy=True, src=lines)
        _, outputs = translator._translate(batches)
        seconds, lengths = time.perf_counter() - start, sorted(len(best.split()) for (best,) in outputs)
        if lengths != sorted(ends * (len(lines) // len(ends))):
            raise RuntimeError(f"OpenNMT-py's outputs do not have the lengths of ours: {lengths}")
        return size | {"seconds": seconds, "target_tokens": sum(lengths) + len(lengths)}

    return one_round


def _pace(translator: Translator, ends: torch.Tensor) -> None:
    """Make the end token win at `ends` and lose before. The search still drops each sentence as it finishes."""
    translate = translator._translate_batch_with_strategy

    def translate_paced(batch: Any, search: Any) -> Any:
        advance = search.advance

        def advance_paced(log_probs: torch.Tensor, attention: torch.Tensor) -> None:
            indices = search.original_batch_idx if isinstance(search, GreedySearch) else search.batch_offset
            ended = (ends[indices] < len(search)).repeat_interleave(search.beam_size)  # len counts the start token.
            log_probs[:, search.eos] = torch.where(ended, 0, -1e20)
            advance(log_probs, attention)

        search.advance = advance_paced
        return translate(batch, search)

    translator._translate_batch_with_strategy = translate_paced


def describe() -> dict[str, Any]:
    return {
        "versions": {"OpenNMT-py": onmt.__version__, "torch": torch.__version__, "python": platform.python_version()},
        "threads": torch.get_num_threads(),
        "settings": SETTINGS,
        "model": (
            "Its encoder has 128 units a direction, where ours has 256. Its output layer is not tied to the embedding "
            "and reads 256 numbers, where ours reads 128; it projects padding too. It has no bridge or memory "
            "projection. Its training batches are built before the clock starts."
        ),
    }


if __name__ == "__main__":
    logging.disable(logging.INFO)
    serve(prepare, describe=describe)
