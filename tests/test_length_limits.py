"""Limits on the printed text, for both tokenizers and through every search."""

import numpy as np
import pytest

from jaxsumm import UserError, load
from jaxsumm.config import Config, DataConfig, DecodeConfig, load_config
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.interfaces import JOINS_WORDS, STARTS_WORD, padded
from jaxsumm.length_limits import within_limits
from jaxsumm.text.pieces import PieceTokenizer
from jaxsumm.text.vocabulary import HYPHEN, Vocabulary
from jaxsumm.text.words import WordTokenizer
from tests.support.command import attempt
from tests.support.runs import json_lines
from tests.support.t5 import ROWS, train_pieces

VOCABULARY = Vocabulary.from_words(["to", "buy", "buys", "deal", "for", "$", "5", ":", ",", HYPHEN], tokenized=False)
VOCABULARY.spellings[HYPHEN] = "-"
WORDS = WordTokenizer(Config(), VOCABULARY)
TEXT = "Norvale's co-owner (Muñoz) won't buy \"Ostrand\" for $5 million, a 3% rise in x^2: the α deal."


@pytest.fixture(scope="module", params=["words", "pieces"])
def tokenizer(request):
    return WORDS if request.param == "words" else PieceTokenizer(DataConfig(), VOCABULARY, train_pieces(), ROWS)


def limited(tokenizer, source, outputs, **limits):
    """Each output's text and whether it is cut, after `within_limits`. Its log-probability is minus its first rank."""
    shape = 1, len(outputs)
    found = Hypotheses(padded(outputs)[None], -np.arange(len(outputs), dtype=float)[None], np.zeros(shape, bool))
    tokens, log_probs, is_cut = within_limits(found, [source], tokenizer, DecodeConfig(**limits))
    texts = tokenizer.texts(tokens[0], [source] * len(outputs))
    return list(zip(texts, is_cut[0].tolist(), log_probs[0].tolist(), strict=True))


def test_any_tokens_are_printed_within_the_limit_and_cut_only_if_too_long(tokenizer):
    rng, (source,) = np.random.default_rng(0), tokenizer.read([TEXT])
    *choices, end = tokenizer.target_ids(TEXT, source)
    for _ in range(150):
        ids, most = [*rng.choice(choices, rng.integers(1, 16)), end], int(rng.integers(1, 40))
        whole = tokenizer.text(ids, source)
        ((text, is_cut, _),) = limited(tokenizer, source, [ids], max_chars=most)
        assert len(text) <= most
        assert is_cut == (len(whole) > most) == (text != whole)


def test_a_cut_keeps_every_whole_word_that_fits(tokenizer):
    headline, (source,) = "Norvale's co-owner to buy Muñoz for $5 million", tokenizer.read([TEXT])
    ids = tokenizer.target_ids(headline, source)
    for most in range(1, len(headline)):
        expected = headline[: most + 1].rpartition(" ")[0]
        assert limited(tokenizer, source, [ids], max_chars=most) == [(expected, True, 0)]


def test_the_widths_and_the_spaces_add_up_to_the_printed_length(tokenizer):
    headline, (source,) = "Norvale's co-owner to buy Ostrand: $5 million deal", tokenizer.read([TEXT])
    ids = tokenizer.target_ids(headline, source)[:-1]
    kinds = tokenizer.word_boundaries(source)[ids]
    words = ((kinds & STARTS_WORD > 0) & ~np.append(False, kinds[:-1] & JOINS_WORDS > 0)).sum()
    assert tokenizer.printed_widths(source)[ids].sum() + words - 1 == len(headline)


def test_a_cut_leaves_no_open_bracket_or_colon():
    (source,) = WORDS.read([TEXT])
    for headline in "Norvale deal: Ostrand", "Norvale (deal for Ostrand)":
        assert limited(WORDS, source, [WORDS.target_ids(headline, source)], max_chars=14) == [("Norvale deal", True, 0)]


def test_a_script_without_spaces_is_cut_between_characters():
    tokenizer = WordTokenizer(Config(), Vocabulary.from_words(list("北京今天下雨"), tokenized=False))
    (source,) = tokenizer.read(["北京今天下雨"])
    ids = [*range(4, 10), tokenizer.special.end]
    assert limited(tokenizer, source, [ids], max_chars=4) == [("北京今天", True, 0)]


def test_outputs_that_are_cut_to_the_same_text_are_listed_once_and_after_the_whole_ones():
    (source,) = WORDS.read([TEXT])
    headlines = "Norvale buys $ deal", "Norvale buys $ million", "Norvale buys Ostrand"
    assert limited(WORDS, source, [WORDS.target_ids(each, source) for each in headlines], max_words=3) == [
        ("Norvale buys Ostrand", False, -2),
        ("Norvale buys $", True, 0),
        ("", False, -np.inf),
    ]


@pytest.fixture(scope="module")
def texts(corpus):
    return [pair["source"] for pair in json_lines(corpus / "test.jsonl")][:16]


def test_greedy_decoding_prints_the_start_of_the_unlimited_headline(trained_run, texts):
    free = load(trained_run, ["decode.beam_size=1"]).summarize(texts)
    short = load(trained_run, ["decode.beam_size=1", "decode.max_chars=33"])
    found = short.summarize_records(texts)
    assert [each["headline"] for each in found] == [f"{headline} "[:34].rpartition(" ")[0] for headline in free]
    are_cut = ["headline-cut" in each["flags"] for each in found]
    assert are_cut == [len(headline) > 33 for headline in free]
    assert set(are_cut) == {False, True}


def test_no_search_prints_a_longer_headline(trained_run, texts):
    short = load(trained_run, ["decode.samples=4", "decode.temperature=2", "decode.max_chars=25"])
    best = short.candidates(texts, 3)
    others = [each.text for found in (*best, *short.sample(texts, 4, temperature=2)) for each in found]
    assert 20 < max(map(len, [*short.summarize(texts), *others])) <= 25
    for text, found in zip(texts, best, strict=True):
        found = [each for each in found if each.text]
        scores = short.log_probs([text] * len(found), [each.text for each in found])
        assert [each.log_prob for each in found] == pytest.approx(scores, abs=1e-3)


def test_a_restored_negation_fits_too(trained_run, tmp_path):
    (tmp_path / "a.txt").write_text("Norvale Mills said it will not buy Ostrand Foods.")
    settings = "decode.beam_size=1", "decode.keep_denials=true", "decode.max_chars=33"
    result = attempt("summarize", trained_run, tmp_path / "a.txt", *settings)
    assert result.out == "Norvale Mills will not buy\n"
    assert "cut the headline in 1 of 1 lines." in result.err


@pytest.mark.parametrize("key", ["min_words", "min_length"])
def test_a_minimum_that_cannot_fit_is_refused(key):
    with pytest.raises(UserError, match=rf"decode.{key} \(6\) is above decode.max_chars \(5\)"):
        load_config("tiny", [f"decode.{key}=6", "decode.max_chars=5"])
