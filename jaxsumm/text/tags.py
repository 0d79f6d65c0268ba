"""Part-of-speech and dependency tags from spaCy, one for each of our own tokens."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from jaxsumm.config.schema import TAG_STREAMS
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Source
from jaxsumm.text.cleaning import PENN_ESCAPES
from jaxsumm.text.tokens import LONGEST_SPLIT_PIECE

_PIPES = {"pos": "tagger", "dep": "parser"}
_LABELS = {"pos": attrgetter("tag_"), "dep": attrgetter("dep_")}
_SHARED_PIPES = ("tok2vec", "transformer", "curated_transformer")
_SOURCES_AT_ONCE = 64
_MASKED_NUMBER = re.compile(r"(?!#[^\W\d]{3}|[A-Z]#$)\D*#\D*")  # but not "#hashtag" or "C#"


def require_tagger(name_or_path: str) -> str:
    """The model's name and version, such as `en_core_web_sm-3.8.0`. Nothing is imported."""
    return _find_model(name_or_path)[1]


class Tagger:
    def __init__(self, name_or_path: str, streams: Sequence[str] = TAG_STREAMS) -> None:
        self._streams, needed = streams, {*map(_PIPES.get, streams), *_SHARED_PIPES}
        folder, self.name, pipes = _find_model(name_or_path)
        import spacy

        try:
            self._nlp = spacy.load(folder, exclude=sorted(set(pipes) - needed))
        except (OSError, ValueError) as error:
            raise UserError(f"data.spacy_model: spaCy cannot load {name_or_path}: {error}") from error

    def tag(self, sources: Sequence[Source]) -> list[Source]:
        """Give each source its streams of tags. spaCy gets our tokens, so it cannot split them its own way."""
        from spacy.tokens import Doc

        with self._nlp.memory_zone():
            docs = (Doc(self._nlp.vocab, words=list(map(_shown, source.forms))) for source in sources)
            return [
                replace(source, tags={stream: tuple(map(_LABELS[stream], doc)) for stream in self._streams})
                for source, doc in zip(sources, self._nlp.pipe(docs, batch_size=_SOURCES_AT_ONCE), strict=True)
            ]


def _shown(form: str) -> str:
    """Undo a corpus's escapes, which the tagger never saw in training."""
    spelling = form.lstrip(" ")[:LONGEST_SPLIT_PIECE]
    if _MASKED_NUMBER.fullmatch(spelling):
        return spelling.replace("#", "2")
    return "UNK" if spelling == "<unk>" else PENN_ESCAPES.get(spelling.lower(), spelling)


def _find_model(name_or_path: str) -> tuple[Path, str, list[str]]:
    """A model's folder, name and pipes. A run may name any package, so we look into it and never import it."""
    if not find_spec("spacy"):
        raise UserError("model.tags needs spaCy. Install it with: python -m pip install spacy")
    package = find_spec(name_or_path) if name_or_path.isidentifier() else None
    folder = Path(package.origin).parent if package and package.origin else Path(name_or_path).expanduser()
    if not (folder / "meta.json").is_file():
        wanted = name_or_path if name_or_path.isidentifier() else "en_core_web_sm"
        raise UserError(
            f"data.spacy_model: model.tags needs a spaCy model, and there is none at or named {name_or_path}. "
            f"Install one with: python -m spacy download {wanted}"
        )
    try:
        meta = json.loads((folder / "meta.json").read_bytes())
        name, pipes = f"{meta['lang']}_{meta['name']}-{meta['version']}", meta["pipeline"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"data.spacy_model: {folder / 'meta.json'} does not describe a spaCy model.") from error
    if not all(pipe in pipes for pipe in _PIPES.values()):
        raise UserError(f"data.spacy_model: {name_or_path} must have a tagger and a parser.")
    return (folder / name if (folder / name).is_dir() else folder), name, meta.get("components", pipes)
