import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jaxsumm.config import DataConfig
from jaxsumm.errors import UserError
from jaxsumm.interfaces import SPECIAL_COUNT
from jaxsumm.text.tokens import as_texts, looks_tokenized, mostly_tokenized, tokenize, tokenize_source
from jaxsumm.text.vocabulary import UNK, Vocabulary, word_of


def raw(text, limit=100):
    return tokenize(text, False, limit)


def words(text):
    return [word_of(form) for form in raw(text)]


def test_a_form_keeps_its_case_and_the_space_before_it():
    assert raw("The  Bank's\tU.S. arm (BoE): $5.") == [
        *(" The", " Bank", "'s", " U.S.", " arm"),
        *(" (", "BoE", ")", ":", " $", "5", "."),
    ]


def test_forms_add_up_to_the_text_with_single_spaces():
    rng = random.Random(0)
    parts = [*"aB1#.,'\"-/()$:é中", " ", "  ", "\n", "\u2028", "\x0c", "n't", "<unk>", "U.S.", "\0"]
    for _ in range(300):
        text = "".join(rng.choices(parts, k=rng.randrange(15)))
        forms = raw(text)
        assert "".join(forms) == "".join(" " + piece for piece in text.replace("\0", " ").split())
        assert all(form.strip() for form in forms)


@pytest.mark.parametrize("text", ["Acme Inc. won't sell", "Mr. Li doesn't know", "Bank's three-day strike, 100m"])
def test_a_headline_in_capitals_has_the_words_of_its_source(text):
    assert words(text.upper()) == words(text)


def test_no_cut_falls_between_letters_but_before_a_negation():
    assert raw("wed, cannot, 10km, don't") == [" wed", ",", " cannot", ",", " 10km", ",", " do", "n't"]


def test_masked_digits_split_as_digits_do():
    assert raw("up ##.# pct ($#,###).") == [" up", " ##.#", " pct", " (", "$", "#,###", ")", "."]


def test_the_unknown_word_of_a_corpus_is_one_ordinary_word():
    assert words("a <unk>, (<unk>) UNK") == ["a", "unk", ",", "(", "unk", ")", "unk"]
    assert Vocabulary.from_words(["<unk>"]).id_of(word_of(" UNK")) == SPECIAL_COUNT


def test_scripts_without_spaces_are_split_by_character():
    assert raw("青川卖出Volt-3，共900台。 ไทย") == [*(" 青", *"川卖出", "Volt-3", *"，共", "900", *"台。"), " ไ", *"ทย"]


def test_a_dash_is_another_word_than_a_hyphen():
    _, hyphen, _, dash, _ = words("three-day - talks")
    assert hyphen != dash


def test_a_long_line_is_cut_and_a_long_run_of_punctuation_stays_whole():
    assert raw("a, b " * 1_000_000, limit=4) == [" a", ",", " b", " a"]
    assert raw("(" * 1_000_000) == [" " + "(" * 1_000_000]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the u.s. bank 's shares fell ##.# percent , dealers said .", True),
        ("Mr. Li did n't go to Calif. on Monday .", True),
        ("police -lrb- pdp -rrb- held <unk>", True),
        ("Shares fell, dealers said.", False),
        ("Shares fell , dealers said.", False),
        ("The bank's shares fell , dealers say", False),
        ('He said "no" , then left', False),
        ("Rates rose . . . and fell", None),
        ("Shares of Acme fall - report", None),
        ("ACME , ZENITH MERGE", None),
        ("acme , zenith &amp; co merge", True),
        ("Shares rose 5% .", False),
        ("Is that so ?", None),
        ("a .22 rifle", None),
        ("", None),
        ("青川 电力 周一 关闭 3% 的 电厂 。", True),
        ("青川电力关闭电厂 股价下跌", None),
    ],
)
def test_signs_of_tokenised_text(text, expected):
    assert looks_tokenized(text) is expected


def test_a_corpus_is_judged_by_vote():
    assert mostly_tokenized(["a b ."] * 3 + ["a, b"] + ["a b"] * 3)
    assert not mostly_tokenized(["a b ."] + ["a, b"] * 2)
    assert not mostly_tokenized(["a b ."] + ["a b"] * 50)


def test_a_line_without_signs_is_taken_as_its_corpus_came():
    def tokenized(text, corpus, setting=None):
        vocabulary = Vocabulary.from_words(["a"], tokenized=corpus)
        return tokenize_source(text, DataConfig(tokenized=setting), vocabulary).tokenized

    assert tokenized("UNK talks end", corpus=True)
    assert not tokenized("talks end", corpus=False)
    assert not tokenized("Talks end in Oslo", corpus=True)
    assert not tokenized("talks end, he said.", corpus=True)
    assert tokenized("talks end , he said .", corpus=False)
    assert tokenized("talks end, he said.", corpus=False, setting=True)


def test_a_source_is_cut_and_a_blank_has_no_forms():
    config, vocabulary = DataConfig(max_source_tokens=2), Vocabulary.from_words([])
    assert tokenize_source("One, two", config, vocabulary).forms == (" One", ",")
    assert tokenize_source(" \t\u2028", config, vocabulary).forms == ()


def test_digits_are_read_as_masked_only_by_a_vocabulary_without_digits():
    assert Vocabulary.from_words(["##.#"]).id_of("12.5") == SPECIAL_COUNT
    assert Vocabulary.from_words(["##.#", "7"]).id_of("12.5") == UNK


def test_a_vocabulary_survives_json():
    vocabulary = Vocabulary.from_words(["IBM", "été", "</s>"], {"pos": ["NN", "DT"]}, tokenized=False)
    assert Vocabulary.from_json(vocabulary.to_json()) == vocabulary
    assert (len(vocabulary), len(vocabulary.tags["pos"])) == (7, 3)


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 9}', "9")])
def test_a_bad_vocabulary_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        Vocabulary.from_json(text)


def test_curly_forms_have_the_ids_of_straight_ones():
    vocabulary = Vocabulary.from_words(["n't", "'s"])
    assert [vocabulary.id_of(word) for word in ("n’t", "’s")] == [SPECIAL_COUNT, SPECIAL_COUNT + 1]
    assert raw("<p>Li’s unit won’t say “no” &amp; <b>go</b>.</p>") == raw("Li's unit won't say \"no\" & go.")


def test_an_older_vocabulary_keeps_the_ids_of_its_curly_forms_and_reads_clean_text_with_them():
    vocabulary = Vocabulary(("’s", "“", "”", "n’t", "n't"))
    assert [vocabulary.id_of(word) - SPECIAL_COUNT for word in vocabulary.words] == [0, 1, 2, 3, 4]
    assert [vocabulary.id_of(word) - SPECIAL_COUNT for word in ("'s", '"')] == [0, 1]


@pytest.mark.parametrize(
    "texts",
    [
        ("a b", float("nan")),
        iter([b"a b", None]),
        np.array(["a b", ""]),
        pd.Series(["a b", None], index=[7, 3]),
        pd.Series(["a b", None], dtype="string"),
        pa.table({"text": ["a b", None]})["text"],
    ],
)
def test_any_column_of_texts_is_read_with_its_blanks(texts):
    assert as_texts(texts) == ["a b", ""]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (pd.DataFrame({"text": ["a"]}), "not a DataFrame: pick its column"),
        (pa.table({"text": ["a"]}), "not a Table: pick its column"),
        ({"text": ["a"]}, "not a dict: pick its column"),
        ([{"text": "a"}], "each of them a string, not a dict"),
        (np.array([["a", "b"]]), "each of them a string"),
        ([object()], "each of them a string"),
        ({"a", "b"}, "not a set"),
        (None, "not a NoneType"),
        ("a b", "not one string"),
    ],
)
def test_what_is_not_a_list_of_texts_gets_one_short_message(texts, message):
    with pytest.raises(UserError, match=message):
        as_texts(texts)
