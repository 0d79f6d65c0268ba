"""Decoding knows only a step function. Here that is a table of random distributions, looked up by the whole history."""

from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.beam import beam_search
from jaxsumm.decoding.next_token import Constraints
from jaxsumm.decoding.rollout import greedy, policy_samples, tempered_samples
from jaxsumm.interfaces import CONTINUES_WORD, INSIDE_WORD, PAD, STARTS_WORD
from jaxsumm.text.vocabulary import BOS, EOS, SPECIAL_IDS, UNK
from tests.support.search import allowed, brute_force, is_cut, log_prob, plain_beam, unpadded

WORDS, STATES, EXAMPLES = 7, 499, 24
TABLE = np.random.default_rng(0).dirichlet([1, 2, 1, 0.7, 2, 2, 2], STATES).astype(np.float32)
FIRST_STATES = np.arange(EXAMPLES, dtype=np.int32)
REAL = FIRST_STATES < EXAMPLES - 1
CONFIGS = {
    "free": DecodeConfig(max_length=4),
    "long, with no bigram twice": DecodeConfig(min_length=2, max_length=5, length_penalty=1.5, block_ngrams=2),
    "no word twice": DecodeConfig(max_length=4, length_penalty=1, block_ngrams=1),
}


def step(state, previous, table=TABLE):
    state = (state * WORDS + previous) % STATES
    return state, jnp.asarray(table)[state]


def start(first_states, hypotheses):
    return jnp.repeat(first_states[:, None], hypotheses, axis=1)


def next_word(example, tokens):
    state = example
    for token in (BOS, *tokens):
        state = (state * WORDS + token) % STATES
    return TABLE[state]


@partial(jax.jit, static_argnums=(0, 1, 2))
def beam(config, width, best, first_states=FIRST_STATES, real=REAL):
    return beam_search(
        step, start(jnp.asarray(first_states), width), jnp.asarray(real), Constraints(config, SPECIAL_IDS), best
    )


@partial(jax.jit, static_argnums=0)
def greedily(config, table=TABLE):
    return greedy(
        partial(step, table=table),
        start(jnp.asarray(FIRST_STATES), 1),
        jnp.asarray(REAL),
        Constraints(config, SPECIAL_IDS),
    )


def assert_finds(found, search, config, best):
    tokens, log_probs, cut = jax.device_get(found)
    for example in range(EXAMPLES - 1):
        language = partial(next_word, example)
        expected = search(language, config)[:best]
        assert unpadded(tokens[example]) == expected
        assert log_probs[example].tolist() == pytest.approx([log_prob(language, each) for each in expected], abs=1e-4)
        assert cut[example].tolist() == [is_cut(language, each, config) for each in expected]
    assert (tokens[~REAL] == PAD).all()


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_a_wide_beam_finds_what_brute_force_does(config):
    assert_finds(beam(config, 200, 5), brute_force, config, best=5)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_a_narrow_beam_finds_what_a_plain_one_does(config):
    assert_finds(beam(config, 3, 2), partial(plain_beam, width=3), config, best=2)


@pytest.mark.parametrize("name", ["free", "long, with no bigram twice"])
def test_a_beam_of_one_is_greedy_decoding(name):
    config = CONFIGS[name]
    for found in greedily(config), beam(config, 1, 1):
        assert_finds(found, partial(plain_beam, width=1), config, best=1)


def test_a_beam_does_not_depend_on_the_rest_of_its_batch():
    config = CONFIGS["long, with no bigram twice"]
    together = np.asarray(beam(config, 3, 2).tokens)
    for example in range(EXAMPLES - 1):
        alone = beam(config, 3, 2, FIRST_STATES[[example]], REAL[:1]).tokens
        np.testing.assert_array_equal(alone[0], together[example])


def test_a_model_that_is_sure_of_the_unknown_token_still_prints_words():
    config = CONFIGS["long, with no bigram twice"]
    tokens = np.asarray(greedily(config, np.eye(WORDS, dtype=np.float32)[[UNK] * STATES]).tokens)[REAL, 0]
    for output in unpadded(tokens):
        assert output[-1] == EOS
        assert allowed(output, config)
        assert not {PAD, UNK, BOS} & set(output)


def assert_frequencies(outputs, probabilities):
    counts = Counter(outputs)
    assert set(counts) <= set(probabilities)
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
    for output, probability in probabilities.items():
        expected = probability * len(outputs)
        assert abs(counts[output] - expected) <= 4.5 * np.sqrt(expected) + 1, output


def test_policy_samples_come_as_often_as_the_model_says_with_nothing_banned():
    count, language = 20_000, partial(next_word, 0)

    @jax.jit
    def sample(uniforms):
        return policy_samples(step, jnp.zeros((1, count + 1), int), jnp.ones(1, bool), SPECIAL_IDS, uniforms)

    tokens, log_probs, _ = jax.device_get(sample(np.random.default_rng(1).random((1, 2, count, 2), np.float32)))
    *samples, likeliest = [(EOS,) if first == EOS else (first, second) for first, second in tokens[0].tolist()]
    outputs = [(EOS,), *((first, second) for first in range(WORDS) if first != EOS for second in range(WORDS))]
    assert_frequencies(samples, {output: np.exp(log_prob(language, output)) for output in outputs})
    assert log_probs[0, :99].tolist() == pytest.approx([log_prob(language, each) for each in samples[:99]], abs=1e-5)
    assert likeliest == (language(()).argmax(), language(likeliest[:1]).argmax())
    assert (tokens[0, tokens[0, :, 0] == EOS, 1] == PAD).all()


def test_samples_for_a_user_are_tempered_and_constrained():
    count, language = 20_000, partial(next_word, 0)
    config = DecodeConfig(temperature=0.5, min_length=1, max_length=2, block_ngrams=1)

    @jax.jit
    def sample(uniforms):
        return tempered_samples(
            step, jnp.zeros((1, count), int), jnp.ones(1, bool), Constraints(config, SPECIAL_IDS), uniforms
        ).tokens[0]

    def probability(output):
        if not output:
            return 1
        before = output[:-1]
        weights = {word: language(before)[word] ** 2 for word in range(EOS, WORDS) if allowed((*before, word), config)}
        return probability(before) * weights[output[-1]] / sum(weights.values())

    samples = unpadded(np.asarray(sample(np.random.default_rng(2).random((1, 3, count, 2), np.float32))))
    assert_frequencies(samples, {output: probability(output) for output in brute_force(language, config)})


def test_under_a_word_limit_a_beam_prefers_a_headline_that_ends_by_itself():
    buy, to, mills = range(EOS + 1, WORDS)
    table = np.zeros((WORDS, WORDS), np.float32)  # By the last word. "mills to" is likelier than "mills buy".
    table[BOS, mills] = table[buy, EOS] = table[EOS, EOS] = 1
    table[mills, [to, buy]], table[to, [buy, EOS]] = (0.98, 0.02), (0.6, 0.4)
    boundaries = jnp.array([[CONTINUES_WORD] * buy + [STARTS_WORD] * 3])
    constraints, real = Constraints(DecodeConfig(max_words=2, max_length=4), SPECIAL_IDS, boundaries), jnp.ones(1, bool)

    def by_last_word(state, previous):
        return state, jnp.asarray(table)[previous]

    found = beam_search(by_last_word, jnp.zeros((1, 2)), real, constraints, best=2)
    assert unpadded(found.tokens[0]) == [(mills, buy, EOS), (mills, to, EOS)]
    assert found.is_cut.tolist() == [[False, True]]
    np.testing.assert_allclose(np.exp(found.log_probs[0]), [0.02, 0.98 * 0.4], rtol=1e-5)
    assert greedy(by_last_word, jnp.zeros((1, 1)), real, constraints).is_cut.tolist() == [[True]]


SPELLINGS = dict(zip(range(EOS + 1, WORDS), ["a", "to", "mill"], strict=True))


def character_limit(examples, config, continuing=()):
    """The constraints for SPELLINGS, of which each starts a word unless it is in `continuing`."""
    starts = [INSIDE_WORD if token in continuing else STARTS_WORD * (token in SPELLINGS) for token in range(WORDS)]
    widths = [len(SPELLINGS.get(token, "")) for token in range(WORDS)]
    return Constraints(config, SPECIAL_IDS, jnp.array([starts] * examples), jnp.array([widths] * examples))


def within_characters(language, config):
    """By brute force: each output that the limit allows, and whether it is cut."""

    def fits(tokens):
        return len(" ".join(SPELLINGS[token] for token in tokens if token != EOS)) <= config.max_chars

    def has_no_room(tokens):
        favourite = max([EOS, *SPELLINGS], key=language(tokens).__getitem__)
        return bool(tokens) and not fits((*tokens, favourite))

    def loses_a_likelier_word(tokens):
        return any(language(tokens)[word] > language(tokens)[EOS] and not fits((*tokens, word)) for word in SPELLINGS)

    return {
        output: loses_a_likelier_word(output[:-1])
        for output in brute_force(language, config)
        if fits(output) and not any(has_no_room(output[:count]) for count in range(len(output) - 1))
    }


@pytest.mark.parametrize("max_chars", [3, 7])
def test_under_a_character_limit_a_wide_beam_finds_what_brute_force_does(max_chars):
    config = DecodeConfig(max_chars=max_chars, max_length=5)
    found = beam_search(step, start(FIRST_STATES, 40), jnp.asarray(REAL), character_limit(EXAMPLES, config), best=40)
    tokens, _, cut = jax.device_get(found)
    for example in range(EXAMPLES - 1):
        language = partial(next_word, example)
        expected = within_characters(language, config)
        outputs = {output: flag for output, flag in zip(unpadded(tokens[example]), cut[example], strict=True) if output}
        assert outputs == expected
        whole = sorted((each for each in expected if not expected[each]), key=lambda each: -log_prob(language, each))
        assert [each for each in outputs if not outputs[each]] == whole
    assert 0 < cut.sum() < (tokens[..., 0] != PAD).sum()


@pytest.mark.parametrize(
    ("settings", "continuing", "expected"),
    [
        ({"max_chars": 12}, (), ("mill to mill", False)),
        ({"max_chars": 11}, (), ("mill to", True)),
        ({"max_chars": 11, "min_words": 3}, (), ("mill to", True)),
        ({"max_chars": 3, "min_length": 1}, (), ("a", True)),
        ({"max_chars": 5}, (EOS + 2,), ("mill to", True)),  # "millto" is finished, and the host drops it.
    ],
)
def test_greedy_decoding_ends_where_its_next_word_does_not_fit(settings, continuing, expected):
    a, to, mill = SPELLINGS
    by_position = np.full((6, WORDS), 0.01, np.float32)
    by_position[:, a] = 0.1  # A word that would still fit.
    by_position[range(4), [mill, to, mill, EOS]] = 0.8

    def in_order(position, previous):
        return position + 1, jnp.asarray(by_position)[position]

    constraints = character_limit(1, DecodeConfig(max_length=5, **settings), continuing)
    found = greedy(in_order, jnp.zeros((1, 1), int), jnp.ones(1, bool), constraints)
    assert (" ".join(map(SPELLINGS.get, unpadded(found.tokens[0])[0][:-1])), found.is_cut.item()) == expected


@pytest.mark.parametrize(
    ("end_probability", "is_inside_a_word", "is_kept"),
    [(0.05, False, True), (0.001, False, False), (0.05, True, False)],
)
def test_a_beam_that_runs_out_of_room_falls_back_on_a_plausible_ending(end_probability, is_inside_a_word, is_kept):
    a, to, mill = SPELLINGS
    by_position = np.full((6, WORDS), 1e-6, np.float32)
    by_position[:, [mill, to]] = 0.6, 0.3  # These fill both slots, up to the limit.
    by_position[1, [a, EOS]] = 0.1 - end_probability, end_probability

    def in_order(position, previous):
        return position + 1, jnp.asarray(by_position)[position]

    constraints = character_limit(1, DecodeConfig(max_chars=12, max_length=5), continuing=[mill] * is_inside_a_word)
    found = beam_search(in_order, jnp.zeros((1, 2), int), jnp.ones(1, bool), constraints)
    assert found.is_cut.item() != is_kept
    assert (unpadded(found.tokens[0]) == [(mill, EOS)]) == is_kept
    if is_kept:
        assert np.exp(found.log_probs.item()) == pytest.approx(0.6 * end_probability)
