import json
import re

import pytest

from jaxsumm.demo.corpus import FACTS, PHRASES, STORIES, write_demo_corpus
from jaxsumm.scores import words
from jaxsumm.text.tokens import tokenize

SPLITS = ("train", "valid", "test")
GRAMMAR_WORDS = set(words(str([FACTS, PHRASES, STORIES])))


def read(folder):
    rows = {split: map(json.loads, (folder / f"{split}.jsonl").read_text().splitlines()) for split in SPLITS}
    return {split: [(row["source"], row["target"]) for row in rows[split]] for split in SPLITS}


def names(text):
    return {word for word in words(text) if word.isalpha()} - GRAMMAR_WORDS


def numbers(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "new" / "folder"
    write_demo_corpus(folder)
    return read(folder)


@pytest.fixture(scope="module")
def pairs(corpus):
    return [pair for split in corpus.values() for pair in split]


def test_no_source_appears_twice_in_or_across_splits(corpus, pairs):
    assert [len(corpus[split]) for split in SPLITS] == [3600, 200, 200]
    assert len({source for source, _ in pairs}) == 4000


def test_the_seed_alone_decides_the_corpus(tmp_path):
    corpora = []
    for seed in (0, 1, 0):
        write_demo_corpus(tmp_path, pairs=40, seed=seed)
        corpora.append(read(tmp_path))
    assert corpora[0] == corpora[2] != corpora[1]


def test_lengths_hold_under_the_real_tokenizer(pairs):
    assert max(len(tokenize(source, False, 100)) for source, _ in pairs) <= 32
    assert max(len(tokenize(headline, False, 100)) for _, headline in pairs) <= 10


def test_the_text_is_clean_prose(pairs):
    for source, headline in pairs:
        assert source.endswith(".")
        for text in (source, headline):
            assert not re.search(r"^[a-z ]|[][{}|/]|  | [,.]|,[,.]| $|\ba [aeio]|\ban [^aeio]", text), text


def test_a_headline_takes_its_names_and_numbers_from_its_source(pairs):
    for source, headline in pairs:
        assert names(headline) <= names(source), (source, headline)
        assert numbers(headline) <= numbers(source), (source, headline)


def test_most_names_in_test_headlines_are_new_and_must_be_copied(corpus):
    seen = set().union(*(names(source) for source, _ in corpus["train"]))
    wanted = [name for _, headline in corpus["test"] for name in names(headline)]
    assert len(wanted) > 150
    assert sum(name not in seen for name in wanted) > 0.7 * len(wanted)


def test_copying_is_not_enough(pairs):
    rephrased = sum(not set(words(headline)) <= set(words(source)) for source, headline in pairs)
    distracted = sum(bool(names(source) - names(headline)) for source, headline in pairs)
    assert rephrased > 0.9 * len(pairs)
    assert distracted > 0.3 * len(pairs)
