import random

import pytest

from jaxsumm.text.cleaning import clean, source_digests


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>Tessaly &amp; Brund <b>merge</b>.</p>", "Tessaly & Brund merge."),
        ("""See <a href="/x?a=1&b=2" class='c d' download>this</a> <img src=a.png/>""", "See this"),
        ('<P ALIGN="left">One<BR>two<br />three</P>', "One\ntwo\nthree"),
        ("<p>Sorn <S> and <B> rose</p>", "Sorn <S> and <B> rose"),
        ("<!DOCTYPE html><style>p {}</style>Up<!-- <b>note</b> --> <script src='a'>if (a<b) {}</script>now", "Up now"),
        ('<svg viewBox="0 0 1 1"><path d="M0"/></svg>It´s <style>p {}</style >up', "It's up"),
        ("He said <q>no</q> twice", "He said no twice"),
        ("<t> a . </t> <t> b . </t>", "a .\nb ."),
        ("It&#39;s &#x201c;caf&eacute;&rdquo; &lt;b&gt; &lt;TSL>", 'It\'s "café" <b> <TSL>'),
        ("\ufeff‘It’s’ „so“ co\xadop\u200b", "'It's' \"so\" coop"),
    ],
)
def test_markup_and_typography_go(text, expected):
    assert clean(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a <unk>  b <UNK> </s> <pad>",
        "Tessaly <TSL.N>, Brund <B> and Tor (<TR>) <Sorn Corp>",
        "<BR> and tel <t> rose",
        "a < b and c > d, x<y, a<b and c>d, 1<2>0, <3",
        "List<String> by <desk@example.org>",
        "AT&T; R&D, &notes; &copy 2020 &#; a && b",
        "the <script> tag <!-- and more",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert clean(text) == text


@pytest.mark.parametrize("piece", ["<!--", "<script ", "<a b ", "<a b=c ", '<a b="', "&a", "<a", "< "])
def test_a_long_text_of_openings_is_left_alone(piece):
    assert clean(piece * 30_000) == piece * 30_000


def test_a_digest_ignores_case_spacing_punctuation_and_markup_but_no_letter_or_digit():
    same = [
        "Tor's unit (Oslo) didn't cut 12 jobs.",
        "tor 's unit -lrb- oslo -rrb- did n't cut 12 jobs",
        "<p>TOR’S\xa0UNIT — Oslo — didn&#39;t\ncut １２ jobs…</p>",
    ]
    others = ["Tor's unit (Oslo) didn't cut 13 jobs.", "Tör's unit (Oslo) didn't cut 12 jobs.", "油价上涨", "油价下跌"]
    assert len(set(source_digests(same))) == 1
    assert len(set(source_digests([same[0], *others]))) == 5
    assert len(set(source_digests(["Café 油价。", "CAFE\u0301油价"]))) == 1


def test_ascii_takes_a_shorter_way_to_the_same_digest():
    rng = random.Random(0)
    texts = ["".join(chr(rng.randrange(128)) for _ in range(30)) for _ in range(200)]
    assert source_digests(texts).tolist() == source_digests(text + "—" for text in texts).tolist()


def test_a_terminals_colours_and_an_exports_padding_are_not_words():
    assert clean("\x1b[1;32mMill shuts\x1b[0m\0\0").split() == ["Mill", "shuts"]
