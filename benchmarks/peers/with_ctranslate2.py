"""An exported T5 in CTranslate2, in float32: greedy decoding and beam search."""

import os
import time
from pathlib import Path
from typing import Any

import ctranslate2
import sentencepiece
import transformers
from turns import Work, serve, timed


def prepare(
    model: str, device: str, sources: list[list[int]], batch_size: int, beam_size: int, lengths: list[int], **_: Any
) -> Work:
    converted = f"{model}-converted"
    if not Path(converted).exists():
        ctranslate2.converters.TransformersConverter(model).convert(converted)
    threads = len(os.sched_getaffinity(0))
    # On a CPU we decode two batches at once, so CTranslate2 tries that too, and the faster way counts.
    translators = [
        ctranslate2.Translator(converted, device, compute_type="float32", inter_threads=n, intra_threads=threads // n)
        for n in ({1, min(threads, 2)} if device == "cpu" else {1})
    ]
    pieces = sentencepiece.SentencePieceProcessor(f"{model}/spiece.model")
    lines = [pieces.id_to_piece(ids) for ids in sources]
    search = {"beam_size": beam_size, "length_penalty": 0, "disable_unk": True}
    search |= {"min_decoding_length": lengths[0], "max_decoding_length": lengths[1]}

    def one_round(translator: Any) -> dict[str, Any]:
        start = time.perf_counter()
        results = translator.translate_batch(lines, max_batch_size=batch_size, **search)  # It sorts them by length.
        outputs = [[*pieces.piece_to_id(result.hypotheses[0]), 1] for result in results]
        return timed(start, sources, outputs) | {"outputs": outputs}

    return lambda: min(map(one_round, translators), key=lambda figures: figures["seconds"])


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    serve(prepare, describe=lambda: {"ctranslate2": ctranslate2.__version__})
