import json

import pytest

from jaxsumm.errors import UserError
from jaxsumm.interfaces import Source
from jaxsumm.text.tags import Tagger, require_tagger
from jaxsumm.text.tokens import tokenize


@pytest.fixture(scope="module")
def tagger(spacy_model):
    return Tagger(spacy_model)


def test_each_token_gets_its_own_tag_whatever_spacy_would_split(tagger):
    text = "the u.s.  bank did n't buy <unk> -lrb- ##.# percent -rrb- three-day cannot bonds ."
    whole, cut, blank = tagger.tag([Source(tokenize(text, True, limit), True) for limit in (100, 6, 0)])
    assert [len(source.tags[stream]) for source in (whole, cut, blank) for stream in ("pos", "dep")] == [
        *(15, 15, 6, 6, 0, 0)
    ]
    pos = dict(zip(text.split(), whole.tags["pos"], strict=True))
    expected = {"the": "DT", "n't": "RB", "-lrb-": "-LRB-", "##.#": "CD", "-rrb-": "-RRB-", "bonds": "NNS", ".": "."}
    assert {word: pos[word] for word in expected} == expected
    assert whole.tags["dep"][:5:2] == ("det", "nsubj", "neg")


@pytest.mark.parametrize("stream", ["pos", "dep"])
def test_one_stream_alone_has_the_same_tags(spacy_model, tagger, stream):
    sources = [Source(tokenize("Norvale Mills said it won't buy Ostrand's shares.", False, 100), False)]
    assert Tagger(spacy_model, [stream]).tag(sources)[0].tags == {stream: tagger.tag(sources)[0].tags[stream]}


def test_a_named_package_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "en_packaged").mkdir()
    (tmp_path / "en_packaged" / "__init__.py").write_text("raise SystemExit")
    meta = {"lang": "en", "name": "packaged", "version": "2.1", "pipeline": ["tagger", "parser"]}
    (tmp_path / "en_packaged" / "meta.json").write_text(json.dumps(meta))
    monkeypatch.syspath_prepend(tmp_path)
    assert require_tagger("en_packaged") == "en_packaged-2.1"
    with pytest.raises(UserError, match="spacy download"):
        require_tagger("en_packaged.inner")
    with pytest.raises(UserError, match="cannot load"):
        Tagger("en_packaged")
