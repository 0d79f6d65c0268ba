import random

import numpy as np
import pytest

from jaxsumm.config import Config
from jaxsumm.data.batches import Examples
from jaxsumm.interfaces import SPECIAL_COUNT
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary
from jaxsumm.text.words import WordTokenizer

VOCABULARY = Vocabulary.from_words(["a", "b", "c"])  # ids 4, 5, 6; copies start at 7


def test_unknown_words_are_copied_from_their_first_position_in_their_own_source():
    examples = Examples.from_texts(["a X y x", "y b"], ["x Y z c", "x y"], VOCABULARY)
    batch = examples.batch(np.array([0, -1, 1]), 5, 6)
    assert batch.source.tolist() == [[4, 8, 9, 8, 0], [0] * 5, [7, 5, 0, 0, 0]]
    assert batch.target.tolist() == [[8, 9, UNK, 6, EOS, 0], [0] * 6, [UNK, 7, EOS, 0, 0, 0]]
    assert batch.source.dtype == batch.target.dtype == np.int32
    assert (examples.source_lengths.tolist(), examples.target_lengths.tolist()) == ([4, 2], [5, 3])


def test_only_a_whole_target_ends_with_the_end_token():
    examples = Examples.from_texts(["a"] * 3, ["a b", "a b c", "a b c a"], VOCABULARY, max_target_tokens=2)
    assert examples.batch(np.arange(3), 1, 4).target.tolist() == [[4, 5, EOS, 0], [4, 5, 6, 0], [4, 5, 6, 0]]
    assert examples.batch(np.arange(1), 1, 2).target.tolist() == [[4, 5]]
    assert examples.target_lengths.tolist() == [3, 3, 3]


def test_a_word_cut_from_the_source_cannot_be_copied():
    examples = Examples.from_texts(["a x"], ["x"], VOCABULARY)
    assert examples.batch(np.array([0]), 1, 2).target.tolist() == [[UNK, EOS]]


@pytest.mark.parametrize("known", [True, False])
def test_text_that_looks_like_a_control_token_is_ordinary(known):
    text = "</s> <pad> <s> <unk> PAD EOS"
    examples = Examples.from_texts([text], [text], Vocabulary.from_words(text.split() if known else []))
    batch = examples.batch(np.array([0]), 6, 7)
    assert batch.source.tolist() == [list(range(SPECIAL_COUNT, SPECIAL_COUNT + 6))]
    assert batch.target.tolist() == [[*batch.source[0], EOS]]


def test_tags_line_up_with_words_and_an_unknown_tag_is_zero():
    vocabulary = Vocabulary.from_words(["a"], {"pos": ["DT", "NN"]})
    examples = Examples.from_texts(["a x y", "x"], ["a", "a"], vocabulary, {"pos": ["DT ZZ NN", "NN"]})
    assert examples.batch(np.array([1, 0, -1]), 3, 2).tags["pos"].tolist() == [[2, 0, 0], [1, 0, 2], [0, 0, 0]]
    assert examples.source(0).tags == {"pos": ("DT", "ZZ", "NN")}
    with pytest.raises(ValueError, match="one tag for each"):
        Examples.from_texts(["a x"], ["a"], vocabulary, {"pos": ["DT"]})


def test_a_vectorised_batch_equals_its_examples_encoded_one_by_one():
    rng = random.Random(0)
    vocabulary = Vocabulary.from_words("abc", {"dep": "pq"})
    sources, targets = ([" ".join(rng.choices("abcABwxyzXY", k=rng.randint(1, 9))) for _ in range(200)] for _ in "st")
    tags = {"dep": [" ".join(rng.choice("pqr") for _ in source.split()) for source in sources]}
    examples = Examples.from_texts(sources, targets, vocabulary, tags, max_source_tokens=7, max_target_tokens=5)
    indices = rng.choices(range(200), k=300)

    batch = examples.batch(np.array([*indices, -1]), 8, 7)
    tokenizer, read = WordTokenizer(Config(), vocabulary), [examples.source(index) for index in indices]
    one_by_one = tokenizer.batch(read, list(map(tokenizer.source_ids, read)), 301, 8)

    np.testing.assert_array_equal(batch.source, one_by_one.source, strict=True)
    np.testing.assert_array_equal(batch.tags["dep"], one_by_one.tags["dep"], strict=True)
    assert one_by_one.target.shape == (301, 0)
    for row, index in enumerate(indices):
        ids = tokenizer.target_ids(targets[index], examples.source(index))[:6]
        assert batch.target[row].tolist() == ids + [0] * (7 - len(ids))
        assert examples.target_lengths[index] == len(ids)
