from functools import partial

import jax
import numpy as np
import optax
import pytest

from jaxsumm import load_config
from jaxsumm.config import PhaseConfig
from jaxsumm.training import schedules
from jaxsumm.training.muon import muon_directions
from jaxsumm.training.optimizers import TrainState, build_optimizer


@pytest.mark.parametrize(
    ("preset", "step", "expected"),
    [
        ("le2020/rl", 1, 1e-5),
        ("le2020/rl", 50_000, 0.5),
        ("le2020/rl", 90_000, 0.82),
        ("le2020/rl-pos", 30_000, 0.3),
        ("le2020/rl-pos", 50_000, 0.4),
        ("xu2019/rouge-mle", 1, 0.97),
        ("xu2019/rouge", 1, 1),
    ],
)
def test_alpha_follows_the_papers(preset, step, expected):
    config = load_config(preset)
    assert schedules.alpha(config.rl, step * config.batch_size) == pytest.approx(expected)


def test_the_learning_rate_is_constant_by_default():
    assert {schedules.learning_rate(PhaseConfig(), step, 50) for step in range(1, 51)} == {0.001}


def test_the_learning_rate_rises_and_falls_as_optax_does_and_wastes_no_step():
    config = PhaseConfig(learning_rate=0.5, warmup=0.1, decay="cosine")
    ours = [schedules.learning_rate(config, step, 100) for step in range(1, 101)]
    np.testing.assert_allclose(ours, optax.warmup_cosine_decay_schedule(0, 0.5, 10, 101)(np.arange(1, 101)), atol=1e-6)
    assert min(ours) > 0


def test_steps_win_over_epochs_and_a_part_of_an_epoch_rounds_up():
    config = load_config("tiny", ["ml.steps=7", "ml.epochs=3", "rl.steps=null", "rl.epochs=0.25"])
    assert [schedules.total_steps(config, phase, 10) for phase in ("ml", "discriminator", "rl")] == [7, 0, 3]


@pytest.mark.parametrize(("pairs", "epochs"), [(1000, 20), (8000, 10), (64_000, 5), (8_000_000, 1)])
@pytest.mark.parametrize("batch_size", [10, 500])
def test_eight_times_the_pairs_get_half_the_epochs(pairs, epochs, batch_size):
    config = load_config("tiny", {"ml.epochs": 10, "ml.epochs_for_pairs": 8000, "batch_size": batch_size})
    steps_per_epoch = pairs // batch_size
    assert schedules.total_steps(config, "ml", steps_per_epoch) == pytest.approx(epochs * steps_per_epoch, abs=1)
    assert schedules.total_steps(load_config(config, ["ml.epochs=3"]), "ml", steps_per_epoch) == 3 * steps_per_epoch


@pytest.mark.parametrize(("batch_size", "expected"), [(32, 3000), (128, 750), (200_000, 1)])
def test_validation_comes_after_as_many_examples_at_any_batch_size(batch_size, expected):
    config = load_config("le2020/baseline", {"batch_size": batch_size})
    assert schedules.steps_between_validations(config, "ml", 9999) == expected


def test_an_update_is_that_of_optax_adamw_after_clipping():
    config, random = PhaseConfig(weight_decay=0.1, clip_norm=2), np.random.default_rng(0)
    weights = {"a": random.normal(size=3).astype("f"), "b": random.normal(size=3).astype("f")}
    theirs = optax.chain(optax.clip_by_global_norm(2), optax.adamw(0.05, weight_decay=0.1))
    state, their_state = TrainState.fresh({"generator": weights}, {"generator": weights}), theirs.init(weights)
    for size in 0.1, 10, 0.5:
        gradients = {name: size * random.normal(size=3).astype("f") for name in weights}
        state = state.apply_gradients("generator", gradients, build_optimizer(config, 0.05))
        updates, their_state = theirs.update(gradients, their_state, weights)
        weights = optax.apply_updates(weights, updates)
        for name, expected in weights.items():
            np.testing.assert_allclose(state.weights["generator"][name], expected, atol=1e-6)


def test_muon_updates_a_layer_as_optax_does_and_leaves_the_rest_to_adam():
    config, random = PhaseConfig(optimizer="muon", weight_decay=0.1, clip_norm=1e6), np.random.default_rng(0)
    shapes = {"kernel": (40, 20), "recurrent": (16, 64), "embedding": (30, 20), "gate": {"kernel": (20, 1)}}

    def draw():
        return jax.tree.map(lambda shape: random.normal(size=shape).astype("f"), shapes, is_leaf=is_shape)

    def is_shape(node):
        return isinstance(node, tuple)

    # Optax's own Muon corrects its momentum for starting at zero, which the original does not.
    muon = optax.chain(optax.trace(0.9, nesterov=True), optax.contrib.muon(-1, beta=0, consistent_rms=0.2))
    labels = {"kernel": "muon", "recurrent": "muon", "embedding": "adam", "gate": "adam"}
    directions = optax.partition({"muon": muon, "adam": optax.scale_by_adam()}, labels)
    theirs = optax.chain(directions, optax.add_decayed_weights(0.1), optax.scale(-0.05))
    weights = draw()
    state, their_state = TrainState.fresh({"generator": weights}, {"generator": weights}), theirs.init(weights)
    ours = jax.jit(
        lambda state, gradients: state.apply_gradients("generator", gradients, build_optimizer(config, 0.05))
    )
    for gradients in draw(), draw(), draw():
        state = ours(state, gradients)
        with jax.numpy_rank_promotion("allow"):
            updates, their_state = jax.jit(theirs.update)(gradients, their_state, weights)
        weights = optax.apply_updates(weights, updates)
        jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), state.weights["generator"], weights)


def test_muon_takes_the_decoders_lstm_gate_by_gate():
    gates = np.random.default_rng(0).normal(size=(4, 40, 16)).astype("f") * np.float32([1, 10, 100, 0.1])[:, None, None]
    apart = {f"gate {number}": {"kernel": gate} for number, gate in enumerate(gates)}
    together = {"lstm": {"kernel": np.hstack(gates)}}
    ours, expected = (jax.jit(muon_directions)(tree, tree, tree) for tree in (together, apart))
    np.testing.assert_allclose(ours["lstm"]["kernel"], np.hstack(jax.tree.leaves(expected)), atol=1e-5)
