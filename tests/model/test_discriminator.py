import jax
import numpy as np
import pytest

from jaxsumm.config import DiscriminatorConfig, load_config
from jaxsumm.interfaces import PAD
from jaxsumm.model.discriminator import Discriminator, build_discriminator
from jaxsumm.text.vocabulary import BOS, EOS, UNK, Vocabulary
from tests.support.models import in_float64, padded, random_like

WORDS, LIMIT, FILTERS = 12, 6, 16
MODEL = Discriminator(DiscriminatorConfig(embedding_size=4, filters=FILTERS), WORDS, LIMIT)
PARAMS = random_like(jax.eval_shape(MODEL.initial_params, 0))
ARTICLE = [5, 9, 4, 11, 7, 7, 8]
logits = jax.jit(MODEL.logits)


def logit(headline, article=ARTICLE, widths=(9, 9)):
    return float(logits(PARAMS, padded([article], widths[0]), padded([headline], widths[1])[None])[0, 0])


def plain_features(params, cnn, ids):
    features = []
    for index, width in enumerate((1, 3, 5)):
        layer = params[cnn][f"filters_{index}"]
        text = np.pad(params["embedding"]["embedding"][ids], ((width // 2, width // 2), (0, 0)))
        maps = [text[start : start + width].ravel() @ layer["kernel"] + layer["bias"] for start in range(len(ids))]
        features.append(np.max([np.zeros(FILTERS), *maps], axis=0))
    return np.concatenate(features)


@pytest.mark.parametrize("widths", [(7, 5), (9, 9)])
@pytest.mark.parametrize("headline", [[], [6], [6, 10], [4, 5, 6, 7]])
def test_the_logit_is_that_of_two_plain_convolutions_with_any_padding(headline, widths):
    params = in_float64(PARAMS)
    features = np.concatenate(
        [plain_features(params, "article", ARTICLE), plain_features(params, "headline", headline)]
    )
    expected = (features @ params["logit"]["kernel"] + params["logit"]["bias"])[0]
    assert logit([*headline, EOS], widths=widths) == pytest.approx(expected, abs=1e-5)


def test_each_headline_is_judged_against_its_own_article():
    articles, headlines = [ARTICLE, [10, 6]], [[[4, EOS], [5, 6, EOS]], [[7, EOS], [4, EOS]]]
    together = logits(PARAMS, padded(articles, 9), np.stack([padded(own, 9) for own in headlines]))
    alone = [[logit(headline, article) for headline in own] for article, own in zip(articles, headlines, strict=True)]
    np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.parametrize("token", [WORDS, WORDS + 3, BOS, PAD], ids=["copied", "copied later", "start", "padding"])
def test_what_only_one_side_could_hold_reads_as_an_unknown_word(token):
    assert logit([5, token, 6, EOS]) == logit([5, UNK, 6, EOS]) != logit([5, 7, 6, EOS])
    assert logit([5, token, EOS]) == logit([5, UNK, EOS]) != logit([5, EOS])


def test_the_place_of_a_copied_word_does_not_show_in_the_article():
    assert logit([5, EOS], [4, WORDS + 1, 6]) == logit([5, EOS], [4, UNK, 6])


def test_neither_the_end_token_nor_what_follows_it_shows():
    assert logit([5, 6, EOS]) == logit([5, 6]) == logit([5, 6, EOS, 7, EOS])


def test_a_sample_that_never_ends_looks_like_a_reference_that_was_cut():
    words = [4, 5, 6, 7, 8, 9, 10, 11, 4]
    assert logit(words) == logit([*words[:LIMIT], EOS]) != logit([*words[: LIMIT - 1], EOS])


@pytest.mark.parametrize(("reference_limit", "sample_limit"), [(8, 20), (20, 8)])
def test_both_sides_are_cut_to_the_shorter_limit(reference_limit, sample_limit):
    config = load_config("tiny", {"data.max_target_tokens": reference_limit, "decode.max_length": sample_limit})
    assert build_discriminator(config, Vocabulary.from_words(["a"])).headline_limit == 8
