import json
import sys

import numpy as np
import pytest

from jaxsumm.config import Config, DataConfig, ModelConfig
from jaxsumm.data import tagging
from jaxsumm.data.prepare import prepare, prepare_test_set
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Source
from jaxsumm.text import tags
from jaxsumm.text.tags import Tagger, require_tagger
from jaxsumm.text.words import WordTokenizer


def config(spacy_model, streams=("pos", "dep")):
    return Config(data=DataConfig(spacy_model=str(spacy_model)), model=ModelConfig(tags=streams))


@pytest.fixture
def fake_model(tmp_path, monkeypatch):
    """A model whose tags are each token's spelling and length, with the list of shards that it has tagged."""
    folder = tmp_path / "en_fake"
    folder.mkdir()
    meta = {"lang": "en", "name": "fake", "version": "1.0", "pipeline": ["tagger", "parser"]}
    (folder / "meta.json").write_text(json.dumps(meta))

    class Fake:
        path, shards, stop_after = folder, [], None

        def tag(self, sources):
            if len(self.shards) == self.stop_after:
                raise KeyboardInterrupt
            self.shards.append(sources)
            return [Source(s.forms, False, {"pos": s.forms, "dep": [str(len(f)) for f in s.forms]}) for s in sources]

    fake = Fake()
    monkeypatch.setattr(tagging, "_load_tagger", tagging.lru_cache(lambda _: fake))
    monkeypatch.setattr(tagging, "SHARD_TOKENS", 5)
    monkeypatch.setattr(tagging, "FEW_SHARDS", 100)
    return fake


def test_workers_store_the_tags_that_summarising_would_give(write_corpus, spacy_model, monkeypatch):
    tagger = Tagger(spacy_model)
    monkeypatch.setattr(tagging, "FEW_SHARDS", 1)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    store = prepare(write_corpus(), config(spacy_model))
    vocabulary = store.vocabulary(config(spacy_model))
    assert vocabulary.tagger == require_tagger(spacy_model) == tagger.name
    for split in store.splits:
        examples = store.examples(split, vocabulary)
        fresh = tagger.tag([Source(examples.source(i).forms, False) for i in range(len(examples))])
        tokenizer = WordTokenizer(Config(), vocabulary)
        expected = tokenizer.batch(fresh, list(map(tokenizer.source_ids, fresh)), width=12).tags
        np.testing.assert_equal(examples.batch(np.arange(len(fresh)), 12, 1).tags, expected)
        assert expected["pos"].any()


def test_interrupted_tagging_goes_on_where_it_stopped(write_corpus, fake_model):
    settings = config(fake_model.path)
    fake_model.stop_after = 2
    with pytest.raises(KeyboardInterrupt):
        prepare(write_corpus(), settings)
    fake_model.stop_after = None
    store = prepare(write_corpus(), settings)
    prepare(write_corpus(), config(fake_model.path, ("dep",)))

    tagged = [source.forms for shard in fake_model.shards for source in shard]
    assert len(tagged) == len(set(tagged)) == 5
    for split in store.splits:
        examples = store.examples(split, store.vocabulary(settings))
        for source in map(examples.source, range(len(examples))):
            assert source.tags == {"pos": source.forms, "dep": tuple(str(len(form)) for form in source.forms)}


def test_tag_sets_come_from_training_or_from_the_base(write_corpus, fake_model):
    settings = config(fake_model.path, ("pos",))
    base = prepare(write_corpus(), settings).vocabulary(settings)
    assert list(base.tags) == ["pos"]
    assert " Oslo" in base.tags["pos"]
    assert " Lima" not in base.tags["pos"]
    other = prepare_test_set(write_corpus("other", test=[("Peru said", "PERU")]), settings, "test")
    assert other.vocabulary(settings, base) == base
    batch = other.examples("test", base).batch(np.array([0]), 2, 1)
    assert batch.tags["pos"].tolist() == [[0, base.tags["pos"].index(" said")]]


def test_a_tagged_store_opens_without_spacy_or_its_model(write_corpus, fake_model, monkeypatch):
    path = prepare(write_corpus(), config(fake_model.path)).path
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setattr(tags, "find_spec", lambda _: None)
    for location in (str(path), write_corpus()):
        store = prepare(location, config("en_fake"))
        assert store.examples("test", store.vocabulary(config("en_fake"))).source(0).tags["pos"][0] == " Rates"
    with pytest.raises(UserError, match="pip install spacy"):
        prepare(str(path), config("en_other"))


def test_a_missing_model_gets_the_install_command_before_any_work(write_corpus, tmp_path):
    with pytest.raises(UserError, match="python -m spacy download en_absent_sm"):
        prepare(write_corpus(), config("en_absent_sm"), tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))
