from dataclasses import replace

import numpy as np
import pytest

from jaxsumm import UserError, load
from jaxsumm.decoding.search import search
from jaxsumm.rewards.consensus import consensus_scores
from jaxsumm.text.tokens import extended_ids
from jaxsumm.text.vocabulary import BOS, EOS, PAD, SPECIAL_COUNT, UNK
from tests.support import reference
from tests.support.models import in_float64
from tests.support.runs import json_lines

UNSEEN_NAME = "The Quexbridge central bank raised its benchmark interest rate to 5.6 percent on Wednesday."


@pytest.fixture(scope="module")
def summarizer(trained_run):
    return load(trained_run)


@pytest.fixture(scope="module")
def texts(corpus):
    return [pair["source"] for pair in json_lines(corpus / "test.jsonl")]


def decoding(summarizer, **settings):
    return replace(summarizer, config=replace(summarizer.config, decode=replace(summarizer.config.decode, **settings)))


def test_an_unseen_name_is_copied_as_the_source_spells_it(summarizer):
    assert "quexbridge" not in summarizer.vocabulary.words
    assert "Quexbridge" in summarizer.summarize([UNSEEN_NAME])[0].split()


def test_the_loss_on_headlines_is_that_of_the_plain_model(summarizer, texts):
    sources, headlines = summarizer.read([UNSEEN_NAME, texts[0]]), ["Quexbridge raises rate", "Zzyzx"]
    config, params, terms = summarizer.config.model, in_float64(summarizer.params), []
    for source, headline in zip(sources, headlines, strict=True):
        ids = extended_ids(source.forms, source, summarizer.vocabulary)
        tokens = summarizer.tokenizer.target_ids(headline, source)
        steps = reference.decode(config, params, ids, {}, tokens)
        terms += [-np.log(step.distribution[token]) for step, token in zip(steps, tokens, strict=True)]
    assert len(terms) == 6
    assert summarizer.loss(sources, headlines) == pytest.approx(np.mean(terms), rel=1e-4)


def test_an_explanation_points_at_the_word_that_was_copied(summarizer):
    blank, explanation = summarizer.explain(summarizer.read(["", UNSEEN_NAME]))
    place = explanation.headline.split().index("Quexbridge")
    assert explanation.attention[place].argmax() == 1
    assert explanation.copy_probabilities[place] == pytest.approx(1)
    np.testing.assert_allclose(explanation.attention.sum(1), 1, rtol=1e-5)
    assert (blank.headline, len(blank.ids)) == ("", 0)


def test_text_that_looks_like_a_control_token_is_ordinary_text(summarizer):
    texts = ["</s> <pad> <s> <unk> rates rose .", "<pad>", "</s>"]
    sources, batch = summarizer.read(texts), summarizer.tokenizer.encode(texts)
    for source, ids, output in zip(sources, batch.source, summarizer.decode(sources)[:, 0], strict=True):
        assert (ids[: len(source.forms)] >= SPECIAL_COUNT).all()
        words = output[: output.tolist().index(EOS)].tolist()
        assert words
        assert not {PAD, UNK, BOS} & set(words)


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3}, {"samples": 8}], ids=["greedy", "beam", "consensus"])
def test_a_headline_is_the_same_whatever_its_batch_or_position(summarizer, texts, settings):
    summarize = decoding(summarizer, temperature=2.0, **settings).summarize
    texts = [*texts, "", " \t"]
    together = summarize(texts)
    assert all(together[:-2])
    assert together[-2:] == ["", ""]
    assert summarize(texts[::-1]) == together[::-1]
    assert [summarize([text])[0] for text in texts] == together


def test_consensus_picks_the_sample_that_agrees_most_with_the_rest(summarizer, texts):
    sampler = decoding(summarizer, temperature=2.0, samples=8)
    sources = sampler.read(texts[:8])
    batch = sampler.tokenizer.batch(sources, list(map(sampler.tokenizer.source_ids, sources)), 8, 32)
    samples = np.asarray(
        search(sampler.generator, sampler.config.decode, 1, sampler.params, batch, np.zeros(8, np.uint32)).tokens
    )
    best = consensus_scores(samples).argmax(1)
    assert best.any()
    np.testing.assert_array_equal(sampler.decode(sources)[:, 0], samples[np.arange(8), best])


def test_asking_for_a_beam_size_gives_beam_search_where_the_default_is_consensus(summarizer, texts):
    consensus = decoding(summarizer, temperature=2.0, samples=8)
    beam = decoding(summarizer, temperature=2.0, beam_size=3).summarize(texts)
    assert decoding(consensus, beam_size=3).summarize(texts) == beam != consensus.summarize(texts)

    alternatives = consensus.n_best([*texts, ""], 3)
    assert [headlines[0] for headlines in alternatives] == [*beam, ""]
    assert all(len(set(headlines)) == 3 for headlines in alternatives[:-1])


def test_what_lies_past_the_source_limit_is_not_read(summarizer):
    long = " ".join([UNSEEN_NAME] * 4)
    assert summarizer.summarize([long]) == summarizer.summarize([long + " Shares fell." * 1000])


def test_texts_from_python_are_read_as_the_cells_of_a_table_are(summarizer):
    texts = None, float("nan"), "\ufeff", f"\ufeff{UNSEEN_NAME}", UNSEEN_NAME.replace("bank", "b\ud83dk,")
    clean = ["", "", "", UNSEEN_NAME, UNSEEN_NAME.replace("bank", "b\ufffdk,")]
    assert summarizer.read(texts) == summarizer.read(clean)


def test_a_minimum_length_that_blocking_puts_out_of_reach_is_refused(summarizer):
    too_long = len(summarizer.vocabulary.words) + 1
    with pytest.raises(UserError, match=r"decode\.min_length"):
        decoding(summarizer, block_ngrams=1, min_length=too_long, max_length=too_long).summarize(["Rates"])


def test_no_texts_give_no_headlines(summarizer):
    assert summarizer.summarize([]) == []


def test_misuse_is_explained(summarizer, trained_run):
    with pytest.raises(UserError, match="a list of texts"):
        summarizer.summarize("One text.")
    with pytest.raises(UserError, match="a list of texts"):
        summarizer.summarize([{"source": "One text."}])
    with pytest.raises(UserError, match="from 1 to 256, not 0"):
        summarizer.n_best(["One text."], 0)
    with pytest.raises(UserError, match="no discriminator"):
        summarizer.discriminate(["Rates rose."], ["Rates rise"])
    with pytest.raises(UserError, match=r"model\.coverage was fixed"):
        load(trained_run, ["model.coverage=true"])
