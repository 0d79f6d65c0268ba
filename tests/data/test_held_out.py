import random
from collections import Counter

import pytest

from jaxsumm.data.corpus import default_size, hold_out
from jaxsumm.data.formats import Pair
from jaxsumm.errors import UserError


def sheet(sources):
    return "text,title\n" + "".join(f"{source},title\n" for source in sources)


def numbered(count):
    return [f"story {number}" for number in range(count)]


def sizes(splits):
    return {split: len(pairs) for split, pairs in splits.items()}


def test_default_sizes_suit_small_and_huge_corpora():
    assert [default_size(count) for count in (5, 200, 500, 14_000, 3_800_000)] == [1, 20, 50, 700, 2000]


def test_one_file_gets_three_splits_of_the_sizes_asked_for(write, read_splits):
    path = write("a.csv", sheet(numbered(500)))
    assert sizes(read_splits(path)) == {"train": 400, "valid": 50, "test": 50}
    assert sizes(read_splits(path, valid_size=7, test_size=300)) == {"train": 193, "valid": 7, "test": 300}
    assert sizes(read_splits(path, test_size=0)) == {"train": 450, "valid": 50}


def test_the_test_split_depends_on_the_seed_but_not_on_order_or_valid_size(write, read_splits):
    path, backwards = write("a.csv", sheet(numbered(500))), write("b.csv", sheet(numbered(500)[::-1]))
    test = read_splits(path, test_size=9, valid_size=5)["test"]
    assert read_splits(backwards, test_size=9, valid_size=80)["test"] == test
    assert read_splits(path, test_size=9, valid_size=5, split_seed=1)["test"] != test


def test_a_folder_without_valid_gets_one_and_evaluation_finds_the_same(write, read_splits, read, tmp_path):
    write("train.csv", sheet(numbered(100)))
    splits = read_splits(tmp_path)
    assert sizes(splits) == {"train": 90, "valid": 10}
    assert {split: read(tmp_path, split) for split in splits} == splits
    assert sizes(read_splits(tmp_path, test_size=5)) == {"train": 85, "valid": 10, "test": 5}


def test_a_size_for_a_split_that_is_given_is_not_silently_ignored(write, read_splits, tmp_path, capsys):
    write("train.csv", sheet(numbered(5)))
    write("valid.csv", sheet("abc"))
    assert sizes(read_splits(tmp_path, valid_size=1)) == {"train": 5, "valid": 3}
    assert "data.valid_size is not used" in capsys.readouterr().err


def test_a_file_that_is_scored_whole_says_so(write, read, capsys):
    assert len(read(write("a.csv", sheet(numbered(100))))) == 100
    assert "a.csv names no splits, so all of it is scored" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(10))
def test_no_pair_is_lost_and_equal_sources_stay_together(seed):
    draw = random.Random(seed)
    spellings = ["story {}", "Story  {}", "STORY\n{}", "story\xa0{}"]
    numbers = [draw.randrange(400) for _ in range(800)] + [draw.randrange(20) for _ in range(1500)]
    pairs = [Pair(draw.choice(spellings).format(number), (str(number),)) for number in numbers] + [Pair("", ("x",))] * 5
    labelled = list(hold_out("a", pairs, {"valid": 30, "test": 20}, seed))
    assert Counter(pair for _, pair in labelled) == Counter(pairs)
    assert len({(split, pair.references) for split, pair in labelled}) == len(set(numbers)) + 1
    assert Counter(split for split, _ in labelled) == {"train": len(pairs) - 50, "valid": 30, "test": 20}


def test_only_a_few_pairs_wait_in_memory():
    waiting, most = 0, 0

    def pairs():
        nonlocal waiting
        for number in range(10_000):
            waiting += 1
            yield Pair(f"story {number}" if number % 2 else "boilerplate", ("title",))

    for _ in hold_out("a", pairs(), {"valid": 10}, 0):
        most, waiting = max(most, waiting), waiting - 1
    assert most < 200


@pytest.mark.parametrize(("sources", "settings"), [(["a", "b"], {}), (["a"] * 40, {}), ("abcde", {"test_size": 9})])
def test_too_few_pairs_to_split_names_the_keys(write, read_splits, sources, settings):
    with pytest.raises(UserError, match=r"a\.csv has \d+ whole pairs.*data\.valid_size.*data\.test_size"):
        read_splits(write("a.csv", sheet(sources)), **settings)
