"""The compiled steps against the plain reference, on a model whose 21 outputs can be listed."""

import itertools
from collections import Counter
from functools import cache

import jax
import numpy as np
import pytest

from jaxsumm import UserError
from jaxsumm.data.bucketing import Shape
from jaxsumm.interfaces import SPECIAL_COUNT
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary
from jaxsumm.training.phases import StepBatch
from tests.support import reference
from tests.support.models import in_float64, padded, random_like
from tests.support.phases import XU, phase_of, random_weights, take_step

COPY = SPECIAL_COUNT  # No word is known, so the source's one word has the first id after the special tokens.
SOURCE, TARGET = [COPY, COPY], [COPY, EOS]
OUTPUTS = [(EOS,), *((first, second) for first in range(COPY + 1) if first != EOS for second in range(COPY + 1))]
REWARDS = dict(zip(OUTPUTS, np.random.default_rng(0).random(len(OUTPUTS)), strict=True))
SETTINGS = {
    "batch_size": 1,
    "rl.clip_norm": 1e9,
    # None of these may reach the sampler or the policy's loss.
    "ml": {"dropout": 0.5, "word_dropout": 0.5, "label_smoothing": 0.3},
    "decode": {"min_length": 1, "max_length": 1, "block_ngrams": 1, "temperature": 0.3},
}
BASELINES = {"greedy": {}, "learned": XU, "leave-one-out": {"rl.samples": 2}}


class Policy:
    def __init__(self, settings, copies=1):
        self.phase = phase_of("rl", ["oslo oslo"] * copies, ["oslo"] * copies, Vocabulary(()), SETTINGS | settings)
        self.state = jax.device_get(self.phase.initial_state(random_weights(self.phase)))
        if "baseline" in self.state.weights:
            self.state.weights["baseline"] = random_like(self.state.weights["baseline"])
        self.params, self.shards = in_float64(self.state.weights["generator"]), self.phase.load(1)[2]

    def steps(self, output, params=None):
        return reference.decode(self.phase.config.model, params or self.params, SOURCE, {}, output)

    def log_probs(self, output, params=None):
        return np.log(
            [step.distribution[token] for step, token in zip(self.steps(output, params), output, strict=True)]
        )

    def probabilities(self, params=None):
        return {output: np.exp(self.log_probs(output, params).sum()) for output in OUTPUTS}

    def update(self, samples, rewards, step=1):
        """The gradients and metrics of one update. After its first step, Adam's mean is a tenth of the gradient."""
        rewarded = self.shards._replace(
            samples=padded(samples, 2)[None, None, None], rewards={"reward": np.float32([[[rewards]]])}
        )
        batch = StepBatch(np.zeros(1, int), Shape(2, 2, 4), rewarded)
        state, metrics = jax.device_get(self.phase.update(self.state, step, batch))
        means = {name: optimizer["mu"] for name, optimizer in state.to_parts()["optimizers"].items()}
        return jax.tree.map(lambda mean: 10 * mean, means), metrics


@cache
def policy(baseline):
    return Policy({"rl.baseline": baseline} | BASELINES[baseline])


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(in_float64(tree))])


def assert_is_gradient(gradient, function, params):
    for seed in range(4):
        direction = in_float64(random_like(params, seed + 1, scale=1))
        up, down = (
            function(jax.tree.map(lambda weight, change, by=by: weight + by * change, params, direction))
            for by in (1e-6, -1e-6)
        )
        assert gradient @ flat(direction) == pytest.approx((up - down) / 2e-6, abs=1e-3 * np.linalg.norm(gradient))


@pytest.mark.parametrize("baseline", BASELINES)
def test_the_estimators_expectation_is_the_gradient_of_the_expected_reward(baseline):
    model = policy(baseline)
    count, probabilities, expectation = model.phase.config.rl.sample_count, model.probabilities(), 0
    assert sum(probabilities.values()) == pytest.approx(1)
    for samples in itertools.combinations_with_replacement(OUTPUTS, count):
        rewards = [REWARDS[sample] for sample in samples] + [0.7] * (baseline == "greedy")
        probability = len(set(itertools.permutations(samples))) * np.prod([probabilities[each] for each in samples])
        tokens_a_sample = sum(map(len, samples)) / count  # The loss is a mean over tokens; undo that.
        expectation += probability * tokens_a_sample * flat(model.update(samples, rewards)[0]["generator"])

    def negative_expected_reward(params):
        return -sum(probability * REWARDS[output] for output, probability in model.probabilities(params).items())

    assert_is_gradient(expectation, negative_expected_reward, model.params)


def test_kl_and_entropy_have_the_values_and_gradients_of_their_exact_sums():
    model = Policy({"rl.kl_weight": 0.7, "rl.entropy_weight": 0.3})
    model.state.weights["start"] = random_like(model.params, seed=9)
    at_first, gradient, logged = model.probabilities(in_float64(model.state.weights["start"])), 0, Counter()
    for output, probability in model.probabilities().items():
        gradients, metrics = model.update([output], [0.5, 0.5])  # No advantage, so only the regularisers pull.
        gradient += probability * len(output) * flat(gradients["generator"])
        logged.update({name: probability * len(output) * metrics[name] for name in ("kl", "entropy")})

    def exact(params):
        now = model.probabilities(params)
        kl = sum(now[output] * np.log(now[output] / at_first[output]) for output in OUTPUTS)
        return {"kl": kl, "entropy": -sum(each * np.log(each) for each in now.values())}

    assert dict(logged) == pytest.approx(exact(model.params), rel=1e-4)
    assert_is_gradient(
        gradient, lambda params: 0.7 * exact(params)["kl"] - 0.3 * exact(params)["entropy"], model.params
    )


def test_fluency_adds_the_first_weights_log_probability_to_each_reward():
    model = Policy({"rl.baseline": "leave-one-out", "rl.samples": 2, "rl.fluency_weight": 0.3})
    model.state.weights["start"], samples = random_like(model.params, seed=9), [(EOS,), (COPY, EOS)]
    fluency = np.array([model.log_probs(each, in_float64(model.state.weights["start"])).sum() for each in samples])
    rewards = np.array([0.2, 0.9])
    first, second = rewards + 0.3 * fluency

    def loss(params):
        log_ratio = model.log_probs(samples[0], params).sum() - model.log_probs(samples[1], params).sum()
        return -(first - second) * log_ratio / 3  # The samples have three tokens.

    assert_is_gradient(flat(model.update(samples, rewards)[0]["generator"]), loss, model.params)
    with pytest.raises(UserError, match=r"needs rl\.baseline=leave-one-out"):
        Policy({"rl.fluency_weight": 0.3})


def test_the_end_token_gets_a_gradient_and_what_follows_it_gets_none():
    model = policy("greedy")
    gradient, with_junk = (flat(model.update([tokens], [0.9, 0.4])[0]) for tokens in ([EOS], [EOS, COPY]))
    assert_is_gradient(gradient, lambda params: -(0.9 - 0.4) * model.log_probs([EOS], params)[0], model.params)
    np.testing.assert_array_equal(with_junk, gradient)


def test_leave_one_out_sets_each_sample_against_the_other():
    model, samples = policy("leave-one-out"), [(COPY, EOS), (EOS,)]
    better, worse = (model.log_probs(sample).sum() for sample in samples)
    assert model.update(samples, [0.9, 0.4])[1]["loss"] == pytest.approx(-0.5 * (better - worse) / 3, abs=1e-5)


def test_the_learned_baseline_follows_xus_equations_14_to_16():
    model, sample = policy("learned"), (UNK, COPY)
    gradients, metrics = model.update([sample], [0.9])
    weights, outputs = model.state.weights["baseline"], np.array([step.output for step in model.steps(sample)])
    advantages = 0.9 - (outputs @ weights["kernel"] + weights["bias"])
    assert metrics["baseline_loss"] == pytest.approx(np.mean(advantages**2), rel=1e-4)
    assert metrics["loss"] == pytest.approx(-np.mean(advantages * model.log_probs(sample)), rel=1e-4)
    np.testing.assert_allclose(gradients["baseline"]["kernel"], -advantages @ outputs, atol=1e-5)


def test_the_mixed_loss_is_les_equation_7_with_coverage_on_the_reference_alone():
    model = Policy({"model.coverage": True, "loss.coverage_weight": 0.5, "rl.alpha_ramp_examples": 10})

    def loss(params):
        steps = zip(model.steps(TARGET, params), TARGET, strict=True)
        likelihood = np.mean([reference.token_loss(step, token, 0, 0.5) for step, token in steps])
        return 0.7 * likelihood - 0.3 * (0.9 - 0.4) * model.log_probs([UNK, COPY], params).mean()

    gradients, metrics = model.update([(UNK, COPY)], [0.9, 0.4], step=3)
    assert metrics["loss"] == pytest.approx(loss(model.params), rel=1e-5)
    assert_is_gradient(flat(gradients), loss, model.params)


def test_rollouts_sample_the_model_that_the_loss_scores():
    model = Policy({"batch_size": 2000, "rl.samples": 2}, copies=2000)
    rollouts = [model.phase.sample(model.state.weights, step, model.shards, "rl", 2, greedy=True) for step in (1, 2)]
    tokens = np.concatenate([rollout.reshape(2000, 3, 2) for rollout, _ in rollouts])
    outputs = [[(EOS,) if first == EOS else (first, second) for first, second in row] for row in tokens.tolist()]
    counts, probabilities = Counter(output for row in outputs for output in row[:2]), model.probabilities()
    for output, probability in probabilities.items():
        assert abs(counts[output] - 8000 * probability) <= 4.5 * np.sqrt(8000 * probability) + 1, output

    by_chance = pytest.approx(sum(probability**2 for probability in probabilities.values()), abs=0.04)
    assert np.mean([row[0] == row[1] for row in outputs]) == by_chance
    assert np.mean([row[0] == later[0] for row, later in zip(outputs[:2000], outputs[2000:], strict=True)]) == by_chance
    (greedy,) = {row[2] for row in outputs}
    assert greedy == tuple(step.distribution.argmax() for step in model.steps(greedy))


@pytest.mark.parametrize("average", ["token", "headline"])
def test_the_likelihood_step_takes_its_papers_mean(average):
    settings = XU | {"batch_size": 3, "loss.average": average, "ml.label_smoothing": 0.1}
    phase = phase_of("ml", ["a oslo", "b"], ["oslo b a", "lima"], Vocabulary.from_words("ab"), settings)
    weights = random_weights(phase)
    terms = []
    for source, target in ([4, 7], [7, 5, 4, EOS]), ([5], [UNK, EOS]):
        steps = reference.decode(phase.config.model, in_float64(weights["generator"]), source, {}, target)
        terms.append([reference.token_loss(step, token, 0.1, 1) for step, token in zip(steps, target, strict=True)])
    expected = np.concatenate(terms).mean() if average == "token" else np.mean([np.mean(each) for each in terms])
    assert float(take_step(phase, phase.initial_state(weights), 1)[1]["loss"]) == pytest.approx(expected, rel=1e-5)
