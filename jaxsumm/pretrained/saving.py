"""A fine-tuned T5 as a folder that transformers loads, and that CTranslate2 converts."""

import json
from pathlib import Path

from jaxsumm.config import Config
from jaxsumm.interfaces import Params
from jaxsumm.pretrained.architecture import tensors_from_params
from jaxsumm.pretrained.origin import Origin
from jaxsumm.pretrained.tokenizer_files import PIECES_FILE, TOKENIZER_FILE, to_tokenizer_json
from jaxsumm.text.stand_ins import SYMBOLS
from jaxsumm.text.vocabulary import Vocabulary

_CARD = """\
---
library_name: transformers
pipeline_tag: summarization
---
# A T5 that writes headlines

Fine-tuned with jaxsumm from `{name}`, whose licence applies.
Revision: {revision}. SHA-256 of those weights: `{checksum}`.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
headlines = tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)
```

That decodes greedily; pass `num_beams=4, length_penalty=0` for a beam search.

## CTranslate2

Use CTranslate2 4.9 or later. Older converters scale flan-T5's logits down, which changes what a beam search finds.
Convert with `ct2-transformers-converter --model FOLDER --output_dir CONVERTED`. These options ban what jaxsumm bans:

```python
from ctranslate2 import Translator
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
results = Translator(converted).translate_batch(
    [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts, truncation=True).input_ids],
    beam_size=1,
    length_penalty=0,
    min_decoding_length={min_length},
    max_decoding_length={max_length},
    no_repeat_ngram_size={block_ngrams},
    suppress_sequences=[[token] for token in tokenizer.all_special_tokens if token != "</s>"],
)
headlines = [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]
```

## What it reads

- **Prefix:** none.
- **Casing:** a text as it stands; but put one in lower case if over three quarters of its letters are capitals.
- **Form:** {form}, with straight quotes and no HTML. It reads the first {limit} pieces.
- **Letters that T5 lacks:** give the nearest ASCII, as `anyascii` does (Munoz for Muñoz), and put the source's
  spelling back in the headline. For `<unk>` it reads `unk`, and for `{symbols}` it reads and writes `{stand_ins}`.

## What it writes

A headline in {case}.
jaxsumm then drops stray brackets and quotes, and gives a line without any capital those of its source and its corpus,
so a few of its lines differ in those ways.
"""


def save_for_transformers(folder: Path, origin: Origin, params: Params, config: Config, vocabulary: Vocabulary) -> None:
    from safetensors.numpy import save

    architecture, special, decode = origin.architecture, origin.special, config.decode
    ids = {"pad_token_id": 0, "decoder_start_token_id": special.start, "eos_token_id": special.end}
    limits = {"max_new_tokens": decode.max_length, "min_new_tokens": decode.min_length}
    bans = {"suppress_tokens": special.unprintable, "no_repeat_ngram_size": decode.block_ngrams}
    files = {
        "config.json": architecture.to_transformers() | ids,
        "generation_config.json": ids | limits | bans,
        "tokenizer_config.json": {
            "tokenizer_class": "T5Tokenizer",
            "model_max_length": config.data.max_source_tokens,
            "extra_ids": architecture.vocabulary_size - origin.piece_count,
            "clean_up_tokenization_spaces": False,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
    (folder / TOKENIZER_FILE).write_text(json.dumps(to_tokenizer_json(origin.pieces, architecture.vocabulary_size)))
    (folder / PIECES_FILE).write_bytes(origin.pieces)
    (folder / "model.safetensors").write_bytes(save(tensors_from_params(architecture, params), {"format": "pt"}))
    card = _CARD.format(
        name=origin.name if origin.revision else Path(origin.name).name,
        revision=origin.revision or "unknown",
        checksum=origin.checksum,
        form="tokenised as its corpus was" if vocabulary.tokenized else "plain text",
        case="Title Case"
        if vocabulary.in_title_case
        else "sentence case, or in lower case for a source without capitals",
        max_length=decode.max_length,
        min_length=decode.min_length,
        block_ngrams=decode.block_ngrams,
        limit=config.data.max_source_tokens,
        symbols="` " + " ".join(SYMBOLS) + " `",
        stand_ins=" ".join(SYMBOLS.values()),
    )
    (folder / "README.md").write_text(card, "utf-8")
