import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from jaxsumm import UserError, load, load_config
from jaxsumm import summarizer as summarizing
from jaxsumm.data.bucketing import shaped_batches
from jaxsumm.decoding import search as searching
from jaxsumm.decoding.next_token import Constraints
from jaxsumm.decoding.search import search
from jaxsumm.interfaces import PAD, SPECIAL_COUNT
from jaxsumm.rewards.rouge import consensus_scores
from jaxsumm.text.tokens import extended_ids, tokenize
from jaxsumm.text.vocabulary import BOS, EOS, UNK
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


def test_minimum_bayes_risk_over_a_beam_prints_the_candidate_nearest_to_the_rest(trained_run, texts):
    chooser, moved = load(trained_run, ["decode.beam_size=3", "decode.mbr_over_beam=true"]), 0

    def split(text):
        return [form.strip() for form in tokenize(text.lower().replace("-", " - "), False, 99)]

    def gain(headline, others):
        words, scorer = split(headline), RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=split))
        return len(set(words)) / len(words) * sum(scorer.score(each, headline)["rougeL"].fmeasure for each in others)

    for printed, found in zip(chooser.summarize(texts), chooser.n_best(texts, 3), strict=True):
        gains = {headline: gain(headline, set(found) - {headline}) for headline in found}
        assert gains[printed] == pytest.approx(max(gains.values()))
        moved += printed != found[0]
    assert moved
    assert not load_config(chooser.config, ["decode.beam_size=3"]).decode.mbr_over_beam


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


def test_candidates_come_best_first_with_the_probabilities_that_scoring_gives(summarizer, texts):
    for text, found in zip(texts[:4], summarizer.candidates(texts[:4], 3), strict=True):
        headlines, log_probs, _ = zip(*found, strict=True)
        assert list(log_probs) == sorted(log_probs, reverse=True)
        assert summarizer.log_probs([text] * 3, headlines) == pytest.approx(log_probs, abs=1e-3)
    assert summarizer.candidates([""], 3) == [[("", 0, ())] * 3]
    assert summarizer.log_probs(["", ""], ["", "Rates rise"]) == [0, -np.inf]


def test_a_candidate_is_scored_as_it_is_printed(summarizer):
    """Hot samples hold stray brackets and clitics, which printing changes."""
    text = "Norvale's co-owner (Ostrand) won't pay $5 million, it said."
    drawn = summarizer.sample([text], 32, temperature=3)[0]
    expected = summarizer.log_probs([text] * 32, [each.text for each in drawn])
    assert [each.log_prob for each in drawn] == pytest.approx(expected, abs=1e-3)


def test_a_headline_that_the_model_cannot_write_has_no_probability(summarizer):
    made_up, unlikely = summarizer.log_probs([UNSEEN_NAME] * 2, ["Zzyzx", "rate rate the on Quexbridge on its"])
    assert made_up == -np.inf < unlikely


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3}], ids=["greedy", "beam"])
def test_a_headline_is_flagged_if_a_length_limit_cut_it(summarizer, texts, settings):
    free = decoding(summarizer, **settings).summarize_records(texts)
    assert not any("headline-cut" in each["flags"] for each in free)
    limited = decoding(summarizer, min_length=2, max_length=2, **settings).summarize_records(texts)
    assert all("headline-cut" in each["flags"] for each in limited)


def test_samples_come_as_often_as_their_probability_and_follow_the_seed(summarizer, texts):
    drawn = summarizer.sample(texts[:1], 640)[0]
    for candidate in set(drawn):
        expected = 640 * np.exp(candidate.log_prob)
        assert abs(drawn.count(candidate) - expected) < 4.5 * np.sqrt(expected) + 2
    first, again, other = (summarizer.sample([texts[0]] * 2, 40, temperature=2, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first[0] != first[1]
    assert [len(samples) for samples in first] == [40, 40]


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3}, {"samples": 8}], ids=["greedy", "beam", "consensus"])
@pytest.mark.parametrize(("least", "most"), [(None, 3), (9, 10)])
def test_a_length_in_words_is_kept(trained_run, texts, settings, least, most):
    limited = load(trained_run, {"decode": settings | {"min_words": least, "max_words": most}})
    texts = [*texts, "Norvale's co-owner (Ostrand) won a $5 million, three-year deal."]
    assert {len(headline.split()) for headline in limited.summarize(texts)} <= set(range(least or 1, most + 1))


def test_a_huge_batch_size_costs_nothing_on_a_short_input(summarizer):
    config = decoding(summarizer, batch_size=65_536).config
    ((_, batch),) = shaped_batches(config, summarizer.tokenizer, summarizer.read([UNSEEN_NAME]))
    assert batch.source.shape == (32, 32)


def test_the_loop_in_the_api_reference_lowers_its_own_loss(summarizer):
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    code = re.search(r"## Your own loop.*?```python\n(.*?)```", page, re.DOTALL)[1]
    names = {"s": summarizer}
    exec(code, names)
    pairs = names["texts"], names["headlines"]
    before, after = (np.mean(each.log_probs(*pairs)) for each in (summarizer, names["tuned"]))
    assert float(names["loss"](summarizer.params, names["batch"])) == pytest.approx(-before, rel=1e-4)
    assert after > before + 1


def test_threads_change_no_headline_and_compile_nothing_twice(summarizer, texts, monkeypatch):
    summarizer, traced = decoding(summarizer, max_length=11), []
    lines = [f"{text} {'It said so. ' * (number % 2) * 5}" for number, text in enumerate(texts * 4)]
    monkeypatch.setattr(searching, "Constraints", lambda *given: traced.append(given) or Constraints(*given))
    with monkeypatch.context() as patch:
        for name, value in {"_LINES_AT_ONCE": 7, "_BATCHES_AT_ONCE": 0}.items():
            patch.setattr(summarizing, name, value)
        patch.setattr("jaxsumm.searching._CPU_SEARCHES", 2)
        together = summarizer.summarize(lines)
    sources = summarizer.read(lines)
    assert together == summarizer.headlines(sources)
    assert len(traced) == len(
        {each.source.shape for _, each in shaped_batches(summarizer.config, summarizer.tokenizer, sources)}
    )
