import json
import random
from pathlib import Path

import numpy as np
import pytest

from jaxsumm.config import Config, DataConfig
from jaxsumm.data import building
from jaxsumm.data.batches import say_cut_sources
from jaxsumm.data.prepare import prepare, prepare_test_set
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.generators import run_vocabulary
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary
from jaxsumm.text.words import WordTokenizer


def config(**data):
    return Config(data=DataConfig(**data))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_vocabulary_is_the_training_split_by_frequency_then_alphabet(write_corpus):
    store = prepare(write_corpus(), config())
    assert store.vocabulary(config(vocab_size=5)).words == ("bank", "rates", ".", "said", "the")
    assert store.vocabulary(config(min_count=4)).words == ("bank", "rates")
    assert store.vocabulary(config()).id_of("quito") == UNK
    with pytest.raises(UserError, match=r"data\.min_count"):
        store.vocabulary(config(min_count=99))


def test_digits_are_masked_once_markup_is_gone(write_corpus):
    corpus = write_corpus(test=[("<h1>Lima&#39;s rates rose 12 points</h1>", "Lima&#x27;s up 12")])
    store = prepare(corpus, config(mask_digits=True))
    assert store.pairs("test").original(0) == ("Lima's rates rose ## points", "Lima's up ##")


def test_a_reference_of_nothing_but_marks_leaves_the_others(write_corpus):
    store = prepare(write_corpus(test=[("Rates rose.", ["<t> </t>", "Rates up"])]), config())
    assert store.pairs("test").original(0) == ("Rates rose.", "Rates up")


def test_usual_spellings_come_from_inside_the_sentences_of_sources(write_corpus):
    vocabulary = prepare(write_corpus(), config()).vocabulary(config())
    assert vocabulary.spellings == {"oslo": "Oslo", "ibm": "IBM", "zenith": "Zenith"}
    assert not vocabulary.tokenized


def test_a_store_gives_back_forms_and_uncut_texts(write_corpus):
    settings = config(max_source_tokens=4, max_target_tokens=2)
    examples = prepare(write_corpus(), settings).examples("valid", Vocabulary.from_words(["rates", "the"]))
    assert examples.source(0).forms == (" The", " bank", " in", " Quito")
    assert examples.target_forms(0) == (" QUITO", " RATES", " FALL")
    assert examples.source_text(0).split() == ["The", "bank", "in", "Quito", "said", "rates", "fell."]
    assert examples.references(0) == ("QUITO RATES FALL SHARPLY",)
    batch = examples.batch(np.array([0]), 4, 4)
    assert (batch.source.tolist(), batch.target.tolist()) == ([[5, 7, 8, 9]], [[9, 4, UNK, 0]])


def test_skipped_cut_and_leaked_pairs_are_reported_each_time(write_corpus, capsys):
    train = [("a b c d .", "a b"), ("a b .", "a b c"), ("a .", " ")]
    corpus = write_corpus(train=train, valid=[("c .", "c")], test=[("A\r\nb  .", "a b c"), ("a b .", "b")])
    for _ in range(2):
        prepare(corpus, config(max_source_tokens=3, max_target_tokens=2))
        first, skipped, *rest = capsys.readouterr().err.splitlines()
        assert first == "Pairs: 2 train, 1 valid, 2 test (already tokenised)."
        assert skipped.startswith("Pairs skipped (")
        assert skipped.endswith("): 1.")
        assert rest == [
            "Pairs of test whose source is also in train: 2.",
            "Sources cut to data.max_source_tokens=3: 1 train.",
            "Targets cut to data.max_target_tokens=2: 1 train, 1 test.",
        ]


def test_scoring_counts_the_cut_sources_of_its_own_split(write_corpus, capsys):
    test = [("One, two, three", "a"), ("One, two", "b"), ("One, two.", "c"), ("<p>One, <b>two</b></p>", "d")]
    settings = config(max_source_tokens=3)
    store = prepare(write_corpus(test=test), settings, to_train=False)
    vocabulary = store.vocabulary(settings)
    say_cut_sources(store.examples("test", vocabulary), WordTokenizer(settings, vocabulary))
    assert capsys.readouterr().err.splitlines()[1:] == ["Sources cut to data.max_source_tokens=3: 2 of 4."]


def test_a_corpus_in_chinese_has_targets_that_can_be_copied(write_corpus):
    store = prepare(write_corpus(train=[("青川电力周一关闭电厂。", "青川关闭电厂")]), config())
    examples = store.examples("train", Vocabulary.from_words([]))
    assert examples.batch(np.array([0]), 20, 7).target.tolist() == [[4, 5, 10, 11, 6, 13, EOS]]


def test_a_run_splits_text_as_its_store_did(write_corpus):
    store, older = prepare(write_corpus(), config()), Vocabulary(("bank",), by_character=False)
    assert store.vocabulary(config(), base=older).by_character
    store.reading_version = 2
    assert not store.vocabulary(config()).by_character


def test_a_corpus_whose_targets_are_mostly_unknown_is_refused(write_corpus):
    train = [(f"The bank said so {number}.", f"Bank a{number} b{number} c{number}") for number in range(3)]
    store, rare = prepare(write_corpus(train=train), config()), config(min_count=2)
    assert run_vocabulary(config(), store.examples("train", store.vocabulary(config()))).id_of("a1") != UNK
    with pytest.raises(UserError, match=r"cannot write 75% .* data\.min_count"):
        run_vocabulary(rare, store.examples("train", store.vocabulary(rare)))


def test_sources_that_are_shorter_than_their_targets_are_questioned(write_corpus):
    usual = prepare(write_corpus(), config())
    agency = prepare(write_corpus("agency", train=[("Wire", f"Rates rise {n} times") for n in range(3)]), config())
    assert usual.notes == []
    assert [note.partition(".")[0] for note in agency.notes] == ["Most sources are shorter than their targets"]


def test_the_cache_is_keyed_by_content_and_the_settings_that_matter(write_corpus):
    path = prepare(write_corpus(), config()).path
    assert prepare(write_corpus("moved"), config(vocab_size=3, min_count=2, spacy_model="other")).path == path
    assert prepare(write_corpus(), config(max_source_tokens=5)).path != path
    assert prepare(write_corpus(test=[("Other text.", "OTHER")]), config()).path != path


def test_a_moved_store_has_the_fingerprint_of_its_corpus(write_corpus, tmp_path):
    prepare(write_corpus(), config(), tmp_path / "out").path.rename(tmp_path / "moved")
    assert prepare(tmp_path / "moved", config()).fingerprint == prepare(write_corpus(), config()).fingerprint


def test_a_store_refuses_conflicting_settings_by_key(write_corpus):
    store = str(prepare(write_corpus(), config(max_source_tokens=7, mask_digits=True)).path)
    assert prepare(store, config(max_source_tokens=7, tokenized=False, vocab_size=2)).sizes["train"] == 3
    with pytest.raises(UserError, match=r"data\.max_source_tokens is 100.* with 7"):
        prepare(store, config())
    with pytest.raises(UserError, match=r"data\.tokenized"):
        prepare(store, config(max_source_tokens=7, tokenized=True))


def test_a_folder_that_holds_something_else_is_refused_untouched(write_corpus, tmp_path):
    corpus = write_corpus()
    prepare(corpus, config(max_source_tokens=5), tmp_path / "store")
    (tmp_path / "file").write_text("mine")
    before = contents(tmp_path)
    for name in ("corpus", "store", "file"):
        with pytest.raises(UserError, match=f"{name} holds"):
            prepare(corpus, config(), tmp_path / name)
    assert contents(tmp_path) == before


def test_a_bucket_is_not_taken_for_a_local_folder(write_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="local folder"):
        prepare(write_corpus(), config(), Path("mock://bucket/store"))


def test_an_empty_split_is_refused_and_leaves_no_store(write_corpus, tmp_path):
    with pytest.raises(UserError, match="valid"):
        prepare(write_corpus(valid=[(" ", "x")]), config(), tmp_path / "out")
    assert not [path for path in tmp_path.glob("*out*") if path.is_dir()]


def test_a_test_set_keeps_all_its_references_and_takes_a_given_vocabulary(tmp_path):
    folder = tmp_path / "duc"
    folder.mkdir()
    for name, line in {"input": "a b .", "task1_ref0": "b", "task1_ref1": "é a"}.items():
        (folder / f"{name}.txt").write_text(line + "\n", encoding="utf-8")
    store = prepare_test_set(str(folder), config(), "test")
    examples = store.examples("test", store.vocabulary(config(), base=Vocabulary.from_words(["b"])))
    assert examples.references(0) == ("b", "é a")
    assert examples.batch(np.array([0]), 3, 2).target.tolist() == [[4, EOS]]
    with pytest.raises(UserError, match="no train split"):
        prepare(str(store.path), config())


def test_workers_and_small_chunks_give_the_same_examples(write_corpus, tmp_path, monkeypatch):
    rng = random.Random(0)
    words = [f"{letter}{number}" for letter in "wW" for number in range(200)]
    train = [tuple(" ".join(rng.choices(words, k=length)) + " ." for length in (9, 3)) for _ in range(300)]
    corpus = write_corpus(train=train)
    alone = prepare(corpus, config(), tmp_path / "alone")
    monkeypatch.setattr(building, "CHUNK_CHARACTERS", 500)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    together = prepare(corpus, config(), tmp_path / "together")

    vocabulary = alone.vocabulary(config(vocab_size=100))
    assert together.vocabulary(config(vocab_size=100)) == vocabulary
    ours, theirs = (store.examples("train", vocabulary) for store in (alone, together))
    np.testing.assert_equal(ours.batch(np.arange(300), 10, 5), theirs.batch(np.arange(300), 10, 5))
    assert [(theirs.source_text(i), *theirs.references(i)) for i in range(300)] == train


def test_another_format_version_is_refused(write_corpus):
    path = prepare(write_corpus(), config()).path
    (path / "store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format 99"):
        Store(path)


def test_any_file_cut_short_is_named(write_corpus):
    store = prepare(write_corpus(), config())
    for path in [*store.path.glob("*.*"), *store.path.glob("train/*")]:
        whole = path.read_bytes()
        for length in (len(whole) // 2, len(whole) - 8):
            path.write_bytes(whole[:length])
            with pytest.raises(UserError, match=path.name):
                (damaged := Store(store.path)).examples("train", damaged.vocabulary(config())), damaged.digests("train")
        path.write_bytes(whole)
