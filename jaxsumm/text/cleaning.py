"""The one cleaning that text gets before it is trained on, summarised or scored."""

import html
import re
import string
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b
from html.entities import html5

import numpy as np
from jaxtyping import Bool, Int

PENN_ESCAPES = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
# Scripts that put no spaces between words, for a character class: Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese.
UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u312f\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)

# Quotes become straight. Byte-order marks, soft hyphens and zero-width spaces go.
_PLAIN = dict.fromkeys("‘’‚‛ʼ´＇", "'") | dict.fromkeys("“”„‟", '"') | dict.fromkeys("\ufeff\xad\u200b\u2060", "")
_TYPOGRAPHY = re.compile(f"[{''.join(_PLAIN)}]")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_TURKISH_WORD = re.compile(" [a-zçöşü]*[ğı]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|\w{2,32};)")

_INLINE_TAGS = """a abbr b bdi bdo big cite code del dfn em font i ins kbd label mark nobr samp small span strike strong
    sub sup time tt u var wbr""".split()  # noqa: SIM905
_BREAKING_TAGS = """address article aside audio blockquote body br button caption center col colgroup dd details div dl
    dt embed fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html iframe img input legend li
    link main meta nav noscript object ol option p picture pre section select source summary table tbody td textarea
    tfoot th thead title tr ul video""".split()  # noqa: SIM905
_SENTENCE_MARKS = ["n", "q", "s", "t"]
# It has a value, unlike the words of "a<b and c>d".
_ATTRIBUTES = r"""\s(?=[^<>=]*+=)(?:\s*+[\w:-]++(?:\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))?+)++"""
_TAG = re.compile(rf"<(/?)([a-zA-Z][a-zA-Z1-6]{{0,9}})((?:{_ATTRIBUTES})?+\s*+/?)>")
_TAG_NAMES = frozenset(_INLINE_TAGS + _BREAKING_TAGS + _SENTENCE_MARKS)
# No search runs past the next opening, so a text of openings takes linear time.
_UNSEEN = re.compile(
    r"<(?:!--(?:(?!<!--).)*?-->|(script|style|svg)\b(?:(?!<\1).)*?</\1\s*>|(?:!doctype|\?xml)\s[^<>]*>)",
    re.I | re.DOTALL,
)

_MASKED_DIGITS = str.maketrans(string.digits, "#" * 10)
_PENN_ESCAPE = re.compile("|".join(PENN_ESCAPES))
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ASCII_NOT_ALPHANUMERIC = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))


def clean(text: str) -> str:
    """Without HTML's tags, entities and curly quotes. Sentence marks and tags such as `<p>` become line breaks."""
    if "<" in text and text.count("<") > text.count("<unk>"):
        text = _without_markup(text)
    if "\x1b" in text or "\0" in text:
        text = _COLOUR.sub("", text).replace("\0", " ")
    if "&" in text:
        text = _ENTITY.sub(_character, text)
    return straighten(text)


def straighten(text: str) -> str:
    return text if text.isascii() else _TYPOGRAPHY.sub(lambda match: _PLAIN[match[0]], text)


def fold_case(text: str) -> str:
    """Equal for all the cases of a word. Turkish pairs İ with i and I with ı, so those four are one letter."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i").replace("ı", "i"))


def lower_case(text: str) -> str:
    """`str.lower` would make two characters of İ."""
    return text.replace("İ", "i").lower()


def is_turkish(text: str) -> bool:
    """Whether the capital of its i is İ. Names do not count, since English texts have them too."""
    return not text.isascii() and _TURKISH_WORD.search(text) is not None


def whole_characters(text: str) -> str:
    """JSON can spell half an emoji, which no encoding can write."""
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)


def mask_digits(text: str) -> str:
    return text.translate(_MASKED_DIGITS)


def source_digests(sources: Iterable[str]) -> Int[np.ndarray, " sources"]:
    """Numbers that are equal for texts that differ only in case, spacing, punctuation or markup."""
    return np.frombuffer(b"".join(blake2b(_letters(text), digest_size=8).digest() for text in sources), "<i8")


def are_among(digests: Int[np.ndarray, " sources"], ordered: Int[np.ndarray, " known"]) -> Bool[np.ndarray, " sources"]:
    return np.searchsorted(ordered, digests, "left") < np.searchsorted(ordered, digests, "right")


def count_among(digests: Int[np.ndarray, " sources"], ordered: Int[np.ndarray, " known"]) -> int:
    return int(are_among(digests, ordered).sum())


def _letters(text: str) -> bytes:
    text = unicodedata.normalize("NFKC", clean(text)).casefold()
    if "b-" in text:
        text = _PENN_ESCAPE.sub("", text)
    if text.isascii():  # The same, and much faster.
        return text.encode().translate(None, _ASCII_NOT_ALPHANUMERIC)
    return _NOT_ALPHANUMERIC.sub("", text).encode()


def _character(entity: re.Match[str]) -> str:
    """`html.unescape` alone would also find the "&not" in "&notes;"."""
    return html.unescape(entity[0]) if entity[1] in html5 or entity[1].startswith("#") else entity[0]


def _without_markup(text: str) -> str:
    visible = _UNSEEN.sub(" ", text)
    tags = {slash + name for slash, name, _ in _TAG.findall(visible)}
    has_s_pair = 0 <= visible.find("<s>") < visible.rfind("</s>")

    def replacement(tag: re.Match[str]) -> str:
        slash, name, rest = tag.groups()
        is_unclosed = not (slash or rest or f"/{name}" in tags)
        is_glued = visible[tag.start() - 1 : tag.start()].strip() not in ("", "(")
        is_ticker = is_unclosed and (name == "t" or (name.isupper() and not is_glued))
        is_control_token = name == "s" and not has_s_pair  # Another model's: plain text to us.
        if name.lower() not in _TAG_NAMES or is_ticker or is_control_token:
            return tag[0]
        return "" if name.lower() in _INLINE_TAGS or (name == "q" and not is_unclosed) else "\n"

    visible = _TAG.sub(replacement, visible)
    return (
        text if visible == text else "\n".join(filter(None, (" ".join(line.split()) for line in visible.split("\n"))))
    )
