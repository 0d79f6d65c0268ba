"""However the model is made fast, it must compute what `tests/support/reference.py` does."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsumm import losses
from jaxsumm.decoding.search import begin
from jaxsumm.generators import param_shapes
from jaxsumm.interfaces import PAD
from jaxsumm.text.vocabulary import BOS, EOS, UNK
from tests.support import reference
from tests.support.models import LE, RECIPE, XU, batch_of, generator, in_float64, padded, random_like, score, tags_of

WORDS = 140
SMOOTHING, COVERAGE_WEIGHT = 0.1, 0.7
# Repeated words, words that can only be copied, one word alone, and a row of padding.
SOURCES = [[9, WORDS + 1, 5, 9, WORDS + 1, WORDS + 5], [139], [], [7, 8, WORDS + 2, 4]]
# Samples may hold any id, padding included, and may run to the limit without ending.
HYPOTHESES = [
    [[9, WORDS + 1, 30, EOS], [WORDS + 5, WORDS + 5, UNK, 5, 131]],
    [[EOS], [139, PAD, BOS, EOS]],
    [[], []],
    [[WORDS + 2, 4, 4, 9, EOS], [UNK, EOS]],
]
ADVANTAGES = np.array([[1.0, -0.6], [0.8, 1.3], [1.0, 1.0], [-0.4, 0.9]], np.float32)

TOKENS = np.stack([padded(hypotheses, 5) for hypotheses in HYPOTHESES])
MASK = np.stack([padded([[1] * len(tokens) for tokens in hypotheses], 5) for hypotheses in HYPOTHESES]) == 1

CASES = {
    "le": (LE, MASK.sum() + 3),
    "le-tags-coverage": (replace(LE, tags=("pos", "dep"), coverage=True), None),
    "xu": (XU, MASK.sum()),
    "xu-tags-feeding-tied": (replace(XU, tags=("pos",), coverage=False, input_feeding=True, output="tied"), 32),
    "recipe": (RECIPE, None),
    "xu-trail-shortcut": (replace(XU, trail=True, word_shortcut=True), None),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    config, capacity = CASES[request.param]
    model = generator(config, WORDS)
    params = random_like(param_shapes(model))
    batch = batch_of(SOURCES, 8, config.tags)

    def loss(params):
        scored = score(model, params, batch, TOKENS, MASK, None, capacity and int(capacity))
        terms = losses.likelihood(scored.log_probs, scored.mean_log_probs, SMOOTHING)
        terms += COVERAGE_WEIGHT * losses.coverage(scored.extras["attention"])
        return (MASK * ADVANTAGES[..., None] * terms).sum(), scored

    (value, scored), gradients = jax.device_get(jax.jit(jax.value_and_grad(loss, has_aux=True))(params))
    return SimpleNamespace(
        config=config, model=model, params=params, batch=batch, loss=value, scored=scored, gradients=gradients
    )


def plain_steps(config, params):
    """Each real position, with its token and the reference's step."""
    for row, (source, hypotheses) in enumerate(zip(SOURCES, HYPOTHESES, strict=True)):
        for hypothesis, tokens in enumerate(hypotheses if source else []):
            steps = reference.decode(config, params, source, tags_of(source, config.tags), tokens)
            for time, (token, step) in enumerate(zip(tokens, steps, strict=True)):
                yield (row, hypothesis, time), token, step


def plain_loss(config, params):
    return sum(
        ADVANTAGES[place[:2]] * reference.token_loss(step, token, SMOOTHING, COVERAGE_WEIGHT)
        for place, token, step in plain_steps(config, params)
    )


def test_teacher_forcing_equals_the_reference(case):
    params, scored = in_float64(case.params), case.scored
    for place, token, step in plain_steps(case.config, params):
        assert scored.log_probs[place] == pytest.approx(np.log(step.distribution[token]), abs=2e-5)
        mean_log_prob = np.log(step.vocabulary_distribution).mean()
        assert scored.mean_log_probs[place] == pytest.approx(mean_log_prob, abs=2e-5)
        attention = np.pad(step.attention, (0, 8 - len(step.attention)))
        np.testing.assert_allclose(scored.extras["attention"][place], attention, atol=1e-5)
        np.testing.assert_allclose(scored.features[place], step.output, atol=2e-5)
    assert case.loss == pytest.approx(plain_loss(case.config, params), rel=1e-5)


def test_every_gradient_equals_the_slope_of_the_reference(case):
    """Central differences in float64 along random directions, so no automatic differentiation is trusted."""
    params, gradients = flatten_dict(in_float64(case.params)), flatten_dict(in_float64(case.gradients))
    random, wrong = np.random.default_rng(1), {}
    for name, weight in params.items():
        for direction in random.normal(size=(2, *weight.shape)):
            up, down = (
                plain_loss(case.config, unflatten_dict(params | {name: weight + distance * direction}))
                for distance in (1e-6, -1e-6)
            )
            ours, slope = (gradients[name] * direction).sum(), (up - down) / 2e-6
            if ours != pytest.approx(slope, abs=1e-5 + 1e-4 * np.linalg.norm(gradients[name])):
                wrong["/".join(name)] = ours, slope
    assert not wrong


def test_each_free_step_gives_the_distribution_of_the_reference(case):
    @jax.jit
    def distributions(params):
        step, state = begin(case.model, params, case.batch, 2, 5)
        previous = np.pad(TOKENS[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=BOS)
        return jnp.moveaxis(jax.lax.scan(step, state, np.moveaxis(previous, 2, 0))[1], 0, 2)

    ours = np.asarray(distributions(case.params))
    for place, _, step in plain_steps(case.config, in_float64(case.params)):
        expected = np.pad(step.distribution, (0, ours.shape[-1] - len(step.distribution)))
        np.testing.assert_allclose(ours[place], expected, rtol=5e-5)
