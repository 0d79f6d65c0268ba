"""The SentencePiece tokenizer."""

import random
from dataclasses import replace

import numpy as np
import pytest

from jaxsumm.config import DataConfig, load_config
from jaxsumm.data.batches import Examples, TokenizedExamples
from jaxsumm.errors import UserError
from jaxsumm.generators import run_vocabulary
from jaxsumm.interfaces import STARTS_WORD
from jaxsumm.text.capitals import INSIDE, Capitals
from jaxsumm.text.pieces import END, UNKNOWN, PieceTokenizer
from jaxsumm.text.tokens import extended_ids, tokenize
from jaxsumm.text.vocabulary import EOS, Vocabulary
from tests.support.t5 import PIECES, ROWS, write_t5

VOCABULARY = Vocabulary.from_words(["to", "buy", "buys", "Japan", "U.S.", "año", "<unk>", "``", "a"], tokenized=False)


@pytest.fixture(scope="module")
def tokenizer(pieces):
    return PieceTokenizer(DataConfig(), VOCABULARY, pieces, ROWS)


@pytest.mark.parametrize(
    ("text", "headline", "printed"),
    [
        ("Norvale Mills said it will buy eBay.", "NORVALE TO BUY EBAY IN JAPAN", "Norvale to buy eBay in Japan"),
        ("Norvale's three-day strike cost $5 million.", "Norvale's three-day strike costs $5 million", None),
        ("Brønnvik hired Muñoz, it said.", "BRØNNVIK HIRES MUÑOZ'S AIDE", "Brønnvik hires Muñoz's aide"),
        ("Peña sued Pena and Pēna, it said.", "Pena, Pēna answer Peña", None),
        ("It found the α helix in Москва and 北京.", "Москва finds a new α helix in 北京", None),
        ("It sells Acme™ at ½ price, for ¥500 😀.", "Acme™ at ½ price, ¥500 😀", None),
        ("It rose this year, it said.", "Record año", None),
        ("It proves x^2 < y for \\alpha and ~5 cases.", "Proof of x^2 < y for \\alpha", None),
        (
            "Costs will be ≤ 9% of sales, and ≥2 lines stay.",
            "Margin ≥ 2 as fees fall ≤ 9%",
            "Margin ≥2 as fees fall ≤ 9%",
        ),
        ("It found x=1 but y ≠ 2 → z > 3.", "Why x=1, y ≠ 2 → z > 3", None),
        ("Le Soir wrote «non» as doses < 7 failed.", "Doses < 7 get «non»", None),
        ("Key points • trains run ~8 minutes late.", "Late • ~8 minutes", None),
        ("It maps 5′ ends in n^2 steps.", "Mapping 5′ ends in n^2", None),
        ("Doses of at most 7 failed.", "Doses < 7 fail", None),
        ("Its IT arm closes in May, it told us.", "Norvale says it may close US arm in march", None),
        ("The élan of Élan Foods faded.", "Élan loses its élan", None),
        ("Bu yıl ihracat hızla arttı, dedi.", "İhracat hızla arttı", None),
        ("It sells a 55'' set, and sales rose.", "New 55'' set lifts sales > 9, n=3", None),
        ("The <unk> group buys a bank .", "Group buys <unk>", None),
        ("It said no.", 'Norvale (says "no deal,', "Norvale says no deal"),
        ("the <unk> group buys a bank .", "`` <unk> buys bank", None),
        ("the group buys a bank .", "<unk> buys bank", None),
        ("the tag </s> ends <extra_id_0> and <pad> .", "</s> ends <extra_id_0> <pad>", None),
    ],
)
def test_a_headline_comes_back_whole(tokenizer, text, headline, printed):
    (source,) = tokenizer.read([text])
    read, written = tokenizer.source_ids(source), tokenizer.target_ids(headline, source)
    for ids in (read, written):
        assert ids[-1] == END
        assert all(UNKNOWN < token < PIECES for token in ids[:-1])
    assert tokenizer.text([*written, 9, 9], source) == (printed or headline)


def test_any_word_that_is_copied_piece_for_piece_comes_out_as_the_source_has_it(tokenizer):
    rng = random.Random(0)
    for _ in range(200):
        words = ["".join(rng.choices("aonñøαжx北", k=rng.randint(1, 4))) for _ in range(6)]
        (source,) = tokenizer.read([" ".join(words)])
        assert tokenizer.text(tokenizer.source_ids(source), source).split() == words


def test_capitals_cost_no_pieces(tokenizer):
    loud, quiet, usual = tokenizer.read(
        ["NORVALE SAID IT WILL BUY", "norvale said it will buy", "Norvale said it will."]
    )
    assert tokenizer.source_ids(loud) == tokenizer.source_ids(quiet)
    assert tokenizer.target_ids("NORVALE TO BUY JAPAN", loud) == tokenizer.target_ids("norvale to buy japan", quiet)
    assert tokenizer.target_ids("NORVALE SAID IT WILL.", usual) == tokenizer.source_ids(usual)


def test_a_headline_in_capitals_is_learnt_as_it_is_printed_so_that_an_export_writes_it(pieces):
    vocabulary = replace(VOCABULARY, capitals=Capitals((INSIDE,), {INSIDE: ("to",)}))
    tokenizer, title = PieceTokenizer(DataConfig(), vocabulary, pieces, ROWS), "Norvale to Buy eBay"
    (source,) = tokenizer.read(["Norvale said it will buy eBay."])
    written = tokenizer.target_ids(title.upper(), source)
    assert tokenizer._pieces.decode(written) == tokenizer.text(written, source) == title


def test_a_blank_has_no_ids_and_a_long_source_is_cut_in_pieces(tokenizer):
    blank, long = (tokenizer.source_ids(source) for source in tokenizer.read([" ", "zq" * 500]))
    assert (blank, len(long), long[-1]) == ([], DataConfig.max_source_tokens, END)


def test_what_is_cut_is_counted_in_pieces(pieces, capsys):
    tokenizer = PieceTokenizer(DataConfig(max_source_tokens=9), VOCABULARY, pieces, ROWS)
    sources, targets = ["zq" * 9, "zq" * 20, "a", "a " * 10], ["a", "zq" * 9, "a", "a"]
    words = Examples.from_texts(sources, targets, VOCABULARY, max_source_tokens=9, max_target_tokens=5)
    assert TokenizedExamples.of(words, tokenizer).lengths[0].max() == 9
    assert [line for line in capsys.readouterr().err.splitlines() if "cut" in line] == [
        "Sources cut to data.max_source_tokens=9: 3 of 4.",
        "Targets cut to data.max_target_tokens=5: 1 of 4.",
    ]


def test_a_corpus_in_a_script_that_t5_lacks_is_refused(pieces, tmp_path):
    write_t5(tmp_path, pieces)
    examples = Examples.from_texts(["青川电力周一关闭电厂"], ["青川关闭电厂"], VOCABULARY)
    with pytest.raises(UserError, match="no pieces for their letters"):
        run_vocabulary(load_config("t5/small", [f"model.pretrained={tmp_path}"]), examples)


def test_word_ids_are_the_pointers_however_the_words_were_cut_into_pieces(tokenizer):
    (source,) = tokenizer.read(["Norvale said it will buy Ostrand."])
    headline = "Norvale to buy Ostrand soon, very soon"
    whole = tokenizer.target_ids(headline, source)
    letters = [*tokenizer._pieces.piece_to_id(list("▁" + headline.replace(" ", "▁"))), UNKNOWN, ROWS - 1, END]
    assert len(whole) < len(letters)
    numbered = tokenizer.word_ids(np.int32([[whole + [0] * (len(letters) - len(whole)), letters]]), [source])[0]
    new = len(VOCABULARY) + len(source.forms)
    copied = extended_ids(tokenize(headline, False, 4), source, VOCABULARY)
    assert numbered[0, :10].tolist() == [*copied, new, new + 1, new + 2, new, EOS, 0]
    np.testing.assert_array_equal(*numbered)
    assert (tokenizer.word_boundaries(source)[whole] == STARTS_WORD).sum() == len(headline.split())
