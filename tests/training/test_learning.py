"""Small tasks that each part should solve."""

import jax
import numpy as np
import pytest

from jaxsumm import Summarizer
from jaxsumm.data.batches import Examples
from jaxsumm.text.vocabulary import Vocabulary
from tests.support.phases import fresh_state, phase_of, random_weights, run_steps
from tests.support.runs import same_weights

WORDS = list("abcdefghijkl")
VOCABULARY = Vocabulary.from_words(WORDS)
WIDER = {"model": {"embedding_size": 12, "encoder_size": 12, "decoder_size": 16}, "decode.max_length": 2}


def random_sources(count, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, 4, replace=False)) for _ in range(count)]


def find_the_verb(count, seed):
    """The headline is the one word tagged as a verb, and nothing else tells which that is."""
    sources, places = random_sources(count, seed), np.random.default_rng([seed, 1]).integers(4, size=count)
    tags = [" ".join("VB" if place == verb else "NN" for place in range(4)) for verb in places]
    return sources, [source.split()[verb] for source, verb in zip(sources, places, strict=True)], {"pos": tags}


@pytest.mark.parametrize(("streams", "lowest", "highest"), [(["pos"], 0.97, 1), ([], 0.12, 0.38)])
def test_only_the_model_with_tags_solves_a_task_that_needs_them(streams, lowest, highest):
    vocabulary = Vocabulary.from_words(WORDS, {stream: ["NN", "VB"] for stream in streams})
    sources, targets, tags = find_the_verb(2000, seed=0)
    phase = phase_of(
        "ml", sources, targets, vocabulary, WIDER | {"model.tags": streams, "ml.learning_rate": 0.02}, tags
    )
    state, _, compiled_again = run_steps(phase, fresh_state(phase), range(1, 101))
    assert not compiled_again

    sources, targets, tags = find_the_verb(200, seed=1)
    held_out = Examples.from_texts(sources, targets, vocabulary, tags)
    summarizer = Summarizer(phase.config, vocabulary, jax.device_get(state.weights["generator"]))
    headlines = summarizer.headlines([held_out.source(index) for index in range(200)])
    assert lowest <= np.mean(np.array(headlines) == targets) <= highest


@pytest.mark.parametrize("baseline", ["greedy", "leave-one-out"])
def test_the_reward_alone_teaches_a_model_to_copy_the_right_word(baseline):
    sources, settings = (
        random_sources(1000),
        WIDER | {"rl.baseline": baseline, "rl.learning_rate": 0.01, "decode.max_length": 1},
    )
    phase = phase_of("rl", sources, [source[0] for source in sources], VOCABULARY, settings)
    _, metrics, _ = run_steps(phase, fresh_state(phase), range(1, 81))
    assert metrics["reward"][:3].mean() < 0.3
    assert metrics["reward"][-10:].mean() > 0.6  # Beyond the reach of a model that copies any other word.


def adversarial(name, **settings):
    """References say "a b", which an untrained generator seldom does."""
    settings = {"rl.reward": "rouge-rp-adv", "rl.beta": 1, "decode.max_length": 2, "batch_size": 16} | settings
    return phase_of(
        name, random_sources(64), ["a b"] * 64, VOCABULARY, settings | {"discriminator.learning_rate": 0.03}
    )


def test_pretraining_teaches_the_discriminator_both_classes_and_leaves_the_generator_alone():
    phase = adversarial("discriminator")
    weights = random_weights(phase)
    state, metrics, compiled_again = run_steps(phase, phase.initial_state(weights), range(1, 41))
    assert metrics["loss"][0] == pytest.approx(2 * np.log(2), abs=0.3)
    assert min(metrics["real_accuracy"][-5:].mean(), metrics["sample_accuracy"][-5:].mean()) > 0.9
    assert same_weights(state.weights["generator"], weights["generator"])
    assert not compiled_again


@pytest.mark.parametrize("frozen", [False, True])
def test_the_discriminator_trains_in_turn_with_the_generator_unless_frozen(frozen):
    phase = adversarial("rl", **{"discriminator.frozen": frozen})
    weights = random_weights(phase)
    state, metrics, compiled_again = run_steps(phase, phase.initial_state(weights), [1, 1, 1])
    assert same_weights(state.weights["discriminator"], weights["discriminator"]) == frozen
    assert not same_weights(state.weights["generator"], weights["generator"])
    assert metrics["reward"] == pytest.approx(metrics["rouge_rp"] - metrics["departure"], abs=1e-6)
    assert metrics["departure"].all()
    assert not compiled_again


def brevity(batch, scale):
    return [scale / (1 + len(words)) for words in batch.output_tokens]


@pytest.mark.parametrize(("baseline", "scale"), [("leave-one-out", 1), ("greedy", 100), ("learned", -1)])
def test_the_price_of_a_word_holds_the_references_length_against_a_reward_for_another(baseline, scale):
    settings = {"rl.reward": brevity, "rl.reward_args.scale": scale, "rl.baseline": baseline, "rl.hold_length": True}
    settings |= {"rl.learning_rate": 0.003, "decode.max_length": 8}
    phase = phase_of("rl", random_sources(1000), ["a b c"] * 1000, VOCABULARY, WIDER | settings)
    _, metrics, _ = run_steps(phase, fresh_state(phase), range(1, 121))
    assert (metrics["reference_words"] == 3).all()
    assert metrics["words"][-60:].mean() == pytest.approx(3, rel=0.1)
    assert (metrics["reward"] / scale > 0).all()  # The log has the reward before the price.
