"""Text as LaTeX, and a `tabular` that fits whatever line it is put on."""

import re
import textwrap

from jaxsumm.terminal import printable

_SPELLINGS = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # After \\ they would be read as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$", "−": "$-$", "†": r"$\dagger$"}
)
# Only TeX knows the line and the font, so it tries the forms in turn. \jsEither has a wide form and a narrow one.
_BEFORE = r"""\begingroup
\def\jsEither#1#2{#1}%
\def\jsLines#1#2{\begin{tabular}[t]{@{}#1@{}}#2\end{tabular}}%
\def\jsOr{\jsEither{ }{\\}}%
\def\jsTable{%
"""
_AFTER = r"""}%
\sbox2{\jsTable}%
\ifdim\wd2>\linewidth \tabcolsep=3pt \sbox2{\footnotesize\jsTable}\fi
\ifdim\wd2>\linewidth \def\jsEither#1#2{#2}\sbox2{\footnotesize\jsTable}\fi
\ifdim\wd2>\linewidth \sbox2{\resizebox{\linewidth}{!}{\usebox2}}\fi
\ifdim\dimexpr\ht2+\dp2>0.8\textheight \sbox2{\resizebox*{!}{0.8\textheight}{\usebox2}}\fi
\noindent\usebox2\endgroup%
"""


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(" ".join(text.split())).translate(_SPELLINGS))


def prose(text: str, unbroken: int = 24) -> str:
    """A long word, such as a path, may break every `unbroken` characters if it must."""
    words = (textwrap.wrap(word, unbroken) for word in text.split())
    return " ".join(r"\penalty50{}".join(map(escaped, pieces)) for pieces in words)


def either(wide: str, narrow: str) -> str:
    return wide if wide == narrow else rf"\jsEither{{{wide}}}{{{narrow}}}"


def stacked(pieces: list[str], side: str) -> str:
    """Side by side where there is room, and otherwise one above the other."""
    joined = r"\jsOr ".join(pieces)
    return rf"\jsLines{{{side}}}{{{joined}}}" if len(pieces) > 1 else joined


def folded(text: str, width: int) -> list[str]:
    """Lines of about `width` characters, broken only at spaces."""
    return list(map(escaped, textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)))


def fitted(tabular: str) -> str:
    return _BEFORE + tabular + _AFTER
