"""T5's SentencePiece model, to and from the tokenizer files of transformers."""

import base64
from collections.abc import Iterator
from typing import Any

from jaxsumm.pretrained.files import ModelFiles

PIECES_FILE, TOKENIZER_FILE = "spiece.model", "tokenizer.json"
_SPECIAL_TOKENS = ("<pad>", "</s>", "<unk>")
_SENTINELS = 100  # T5's `<extra_id_N>` tokens, which only pretraining uses.
_WHITESPACE_PATTERNS = ({"Regex": " {2,}"}, {"Regex": r"\s+"})


def read_pieces(files: ModelFiles) -> bytes:
    """The serialized SentencePiece model. A tokenizer that such a model cannot reproduce is refused."""
    if path := files.find(PIECES_FILE):
        pieces = path.read_bytes()
    elif files.find(TOKENIZER_FILE):  # Transformers 5 saves only this.
        pieces = _from_tokenizer_json(files.json(TOKENIZER_FILE))
    else:
        raise files.error(f"it has neither {PIECES_FILE} nor {TOKENIZER_FILE}")
    count_pieces(pieces)
    model = _parse(pieces)
    kind = model.trainer_spec.ModelType.Name(model.trainer_spec.model_type)
    _require_unigram(PIECES_FILE, kind, model.trainer_spec.byte_fallback)
    ids = {piece.piece: index for index, piece in enumerate(model.pieces)}
    for file, token, index in _declared_tokens(files):
        is_sentinel = token.startswith("<extra_id_") and index >= len(ids)
        if ids.get(token) != index and not is_sentinel:
            raise ValueError(
                f"{file} has the added token {token!r} with id {index}, which is not that piece of its "
                "SentencePiece model. Added tokens are not supported"
            )
    return pieces


def count_pieces(pieces: bytes) -> int:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=pieces)
    if (processor.pad_id(), processor.eos_id(), processor.unk_id()) != (0, 1, 2):
        raise ValueError("its first pieces are not T5's <pad>, </s> and <unk>")
    return len(processor)


def to_tokenizer_json(pieces: bytes, vocabulary_size: int) -> dict[str, Any]:
    """Every row of the embedding table gets a token of its own, since CTranslate2 bans tokens by name."""
    model = _parse(pieces)
    spare_rows = vocabulary_size - len(model.pieces)
    usual = min(spare_rows, _SENTINELS)
    sentinels = [f"<extra_id_{number}>" for number in (*reversed(range(usual)), *range(usual, spare_rows))]
    vocabulary = [(piece.piece, piece.score) for piece in model.pieces] + [(token, 0.0) for token in sentinels]
    special = [*enumerate(_SPECIAL_TOKENS), *enumerate(sentinels, len(model.pieces))]
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": token, **flags} for index, token in special],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap} if charsmap else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, end],
            "pair": [first, end, second, end],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
        },
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": 2, "vocab": vocabulary},
    }


def _from_tokenizer_json(saved: dict[str, Any]) -> bytes:
    # Early versions of the format name no type, and T5's were all Unigram.
    _require_unigram(TOKENIZER_FILE, saved["model"].get("type", "Unigram"), saved["model"].get("byte_fallback", False))
    model = _parse(b"")
    kinds = model.SentencePiece
    special = dict(zip(_SPECIAL_TOKENS, (kinds.CONTROL, kinds.CONTROL, kinds.UNKNOWN), strict=True))
    for piece, score in saved["model"]["vocab"]:
        if not piece.startswith("<extra_id_"):
            model.pieces.add(piece=piece, score=score, type=special.get(piece, kinds.NORMAL))
    model.normalizer_spec.precompiled_charsmap = _charsmap(saved["normalizer"])
    return model.SerializeToString()


def _charsmap(normalizer: dict[str, Any] | None) -> bytes:
    """SentencePiece's table of character replacements. It strips and collapses whitespace without being told to."""
    charsmap = b""
    for step in normalizer.get("normalizers", [normalizer]) if normalizer else []:
        if step["type"] == "Precompiled":
            charsmap = base64.b64decode(step["precompiled_charsmap"] or "")
        elif step["type"] != "Strip" and step.get("pattern") not in _WHITESPACE_PATTERNS:
            raise ValueError(f"{TOKENIZER_FILE} has a {step['type']} normalizer, which is not supported")
    return charsmap


def _require_unigram(file: str, kind: str, has_byte_fallback: bool) -> None:
    if kind.lower() != "unigram":
        raise ValueError(f"{file} holds a {kind} tokenizer, and only T5's Unigram tokenizer is supported")
    if has_byte_fallback:
        raise ValueError(f"{file} has byte fallback, which is not supported")


def _declared_tokens(files: ModelFiles) -> Iterator[tuple[str, str, int]]:
    """The file, token and id of each token that transformers would read from the model's JSON files."""

    def read(file: str) -> dict[str, Any]:
        return files.json(file) if files.find(file, optional=True) else {}

    if saved := read(TOKENIZER_FILE):
        _require_unigram(TOKENIZER_FILE, saved["model"].get("type", "Unigram"), False)
        for index, (token, _) in enumerate(saved["model"]["vocab"]):
            yield TOKENIZER_FILE, token, index
        for added in saved.get("added_tokens", []):
            yield TOKENIZER_FILE, added["content"], added["id"]
    for token, index in read("added_tokens.json").items():
        yield "added_tokens.json", token, index
    for key, added in read("tokenizer_config.json").get("added_tokens_decoder", {}).items():
        yield "tokenizer_config.json", added["content"], int(key)


def _parse(pieces: bytes) -> Any:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    return ModelProto.FromString(pieces)
