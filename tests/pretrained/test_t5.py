"""Our T5 against that of transformers, and against itself."""

import os
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm.interfaces import Batch, SpecialIds
from jaxsumm.model import cpu_kernels
from jaxsumm.pretrained.architecture import tensors_from_params
from jaxsumm.pretrained.origin import Origin
from jaxsumm.pretrained.t5 import T5
from jaxsumm.randomness import Noise
from tests.conftest import skip_unless_ci
from tests.support.t5 import PIECES, peer, write_t5

END = 1


def opened(name):
    origin = Origin.fetch(str(name))
    return T5(origin.architecture, SpecialIds(0, END, ())), origin.weights()


def theirs(name):
    return peer("transformers").T5ForConditionalGeneration.from_pretrained(name).eval()


def padded(rows, width):
    return np.int32([[*row, *[0] * (width - len(row))] for row in rows])


def random_batch(source_width=13, target_width=12):
    random = np.random.default_rng(0)
    sources, targets = ([[*random.integers(3, PIECES, n), END] for n in each] for each in ((12, 2, 7), (4, 11, 1)))
    return Batch(padded(sources, source_width), {}, padded(targets, target_width))


@partial(jax.jit, static_argnames=("model", "capacity"))
def score(model, params, batch, seeds=None, capacity=None):
    noise = None if seeds is None else Noise(seeds, 0.3)
    tokens = batch.target.reshape(len(batch.source), -1, batch.target.shape[-1])
    return model.score(params, model.encode(params, batch, noise), tokens, tokens != 0, noise, capacity)


@partial(jax.jit, static_argnames=("model", "length"))
def greedy(model, params, source, length):
    memory = model.encode(params, Batch(source, {}, source[:, :0]))

    def advance(now, _):
        state, probs = model.step(params, memory, *now)
        chosen = jnp.where(now[1] == END, END, probs.argmax(-1))
        return (state, chosen), chosen[:, 0]

    start = model.start(params, memory, 1, length), jnp.zeros((len(source), 1), int)
    return jax.lax.scan(advance, start, length=length)[1].T


def their_log_probs(model, batch):
    source, target = (peer("torch").tensor(ids).long() for ids in (batch.source, batch.target))
    everything = model(input_ids=source, attention_mask=source != 0, labels=target).logits.log_softmax(-1)
    return everything.gather(2, target[..., None])[..., 0], everything.mean(-1)


def their_greedy(model, source, length):
    """Each line alone, with no padding."""
    lines = [peer("torch").tensor(row[row != 0]).long()[None] for row in source]
    outputs = [model.generate(line, max_new_tokens=length, do_sample=False)[0, 1:].tolist() for line in lines]
    return [ids + [END] * (length - len(ids)) for ids in outputs]


@pytest.fixture(scope="module", params=["1.0", "1.1"])
def both(request, pieces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    write_t5(folder, pieces, request.param)
    return *opened(folder), theirs(folder)


@pytest.fixture(scope="module")
def tiny(tiny_t5):
    return opened(tiny_t5)


def test_log_probabilities_and_gradients_are_those_of_transformers(both, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_MIN_WIDTH_TO_SKIP", 0)  # So that the matmuls skip padding, as a real T5's do.
    (model, params, reference), batch = both, random_batch()
    mask = batch.target_mask

    def loss(params):
        scored = score(model, params, batch, capacity=20)
        return ((scored.log_probs + scored.mean_log_probs)[:, 0] * mask).sum(), scored

    gradients, scored = jax.jit(jax.grad(loss, has_aux=True))(params)
    log_probs, means = their_log_probs(reference, batch)
    (log_probs + means)[peer("torch").tensor(mask)].sum().backward()
    np.testing.assert_allclose(scored.log_probs[:, 0][mask], log_probs.detach().numpy()[mask], atol=1e-4)
    np.testing.assert_allclose(scored.mean_log_probs[:, 0][mask], means.detach().numpy()[mask], atol=1e-4)
    ours, expected = tensors_from_params(model.architecture, gradients), dict(reference.named_parameters())
    assert ours.keys() == expected.keys()
    for name, gradient in ours.items():
        np.testing.assert_allclose(gradient, expected[name].grad, atol=1e-3 * abs(gradient).max(), err_msg=name)


def test_greedy_outputs_are_those_of_transformers_with_padding_and_without(both):
    (model, params, reference), source = both, random_batch().source
    assert source[0].all()
    assert greedy(model, params, source, 10).tolist() == their_greedy(reference, source, 10)


def test_cached_steps_agree_with_teacher_forcing_while_hypotheses_end(tiny, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_MIN_WIDTH_TO_SKIP", 0)
    model, params = tiny
    random = np.random.default_rng(1)
    tokens = padded([[*random.integers(3, PIECES, n % 12), END] for n in range(3 * 8)], 12).reshape(3, 8, 12)
    batch, mask = random_batch()._replace(target=tokens), tokens != 0

    @jax.jit
    def stepped(params):
        memory = model.encode(params, batch)

        def advance(now, token):
            state, probs = model.step(params, memory, *now)
            return (state, jnp.where(token == 0, END, token)), jnp.take_along_axis(probs, token[..., None], -1)[..., 0]

        start = model.start(params, memory, 8, 12), jnp.zeros((3, 8), int)
        return jnp.log(jax.lax.scan(advance, start, tokens.transpose(2, 0, 1))[1]).transpose(1, 2, 0)

    cached = stepped(params)
    monkeypatch.undo()
    scored = score(model, params, batch)
    np.testing.assert_allclose(cached[mask], scored.log_probs[mask], atol=1e-4)
    attention = np.asarray(scored.extras["attention"])
    np.testing.assert_allclose((attention * batch.source_mask[:, None, None]).sum(-1), 1, atol=1e-5)


def test_skipped_rows_change_no_score_or_gradient_under_vmap_with_a_mask_that_has_gaps(tiny, monkeypatch):
    (model, params), random = tiny, np.random.default_rng(2)
    tokens = random.integers(3, PIECES, (2, 3, 2, 12), np.int32)
    masks = (random.random(tokens.shape) < 0.5) & (np.arange(12) < np.reshape([4, 8], (2, 1, 1, 1)))

    def loss(params, tokens, mask):
        log_probs = model.score(params, model.encode(params, random_batch()), tokens, mask).log_probs * mask
        return log_probs.sum(), log_probs

    found = []
    for least_width in 0, 1000:
        monkeypatch.setattr(cpu_kernels, "_MIN_WIDTH_TO_SKIP", least_width)
        found.append(jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (None, 0, 0)))(params, tokens, masks))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * abs(b).max()), *found)


def test_dropout_follows_the_row_and_not_its_place_or_padding(tiny):
    batch, wide, seeds = random_batch(), random_batch(17, 15), np.uint32([5, 6, 7])
    mask = batch.target_mask
    noisy = score(*tiny, batch, seeds).log_probs[:, 0][mask]
    turned = score(*tiny, Batch(wide.source[::-1], {}, wide.target[::-1]), seeds[::-1]).log_probs
    np.testing.assert_allclose(turned[::-1, 0, :12][mask], noisy, atol=1e-4)
    assert abs(score(*tiny, batch, seeds + 1).log_probs[:, 0][mask] - noisy).mean() > 0.1


def test_bfloat16_gradients_point_the_same_way_and_frozen_tables_get_none(tiny):
    (model, params), batch = tiny, random_batch()
    batch = Batch(*(np.pad(ids, ((0, 1), (0, 0))) if len(ids) else ids for ids in batch))  # A row that fills it up.
    quick = replace(model, dtype="bfloat16", frozen_tables=True)
    exact, rough = (
        jax.jit(jax.grad(lambda p, each=each: (score(each, p, batch).log_probs[:, 0] * batch.target_mask).sum()))(
            params
        )
        for each in (model, quick)
    )
    assert {name for name, part in rough.items() if not any(map(np.any, jax.tree.leaves(part)))} == set(quick.frozen)
    assert set(quick.frozen) == {"word_table", "output_table"}
    for side in ("encoder", "decoder"):
        for a, b in zip(jax.tree.leaves(exact[side]), jax.tree.leaves(rough[side]), strict=True):
            assert 0 < np.linalg.norm(a - b) < 0.15 * np.linalg.norm(a)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_the_real_weights_give_what_they_give_in_transformers(name):
    if not (os.environ.get("CI") or os.environ.get("JAXSUMM_TEST_HUB")):
        skip_unless_ci("set JAXSUMM_TEST_HUB=1 to download two small T5s")
    (model, params), reference = opened(name), theirs(name)
    tokenizer = peer("transformers").AutoTokenizer.from_pretrained(name)
    story = "Norvale Mills said on Monday that it has no plans to buy Ostrand Foods, whose shares fell 12 percent. "
    texts = ["summarize: " + story * 5, "translate English to German: The harbour froze.", "summarize: " + story]
    headlines = [story, "Der Hafen ist zugefroren.", "Norvale denies bid"]
    source, target = (np.int32(tokenizer(each, padding=True).input_ids) for each in (texts, headlines))
    batch = Batch(source, {}, target)
    assert source.shape[1] > model.architecture.max_distance
    expected = their_log_probs(reference, batch)[0].detach().numpy()[batch.target_mask]
    np.testing.assert_allclose(score(model, params, batch).log_probs[:, 0][batch.target_mask], expected, atol=1e-3)
    assert greedy(model, params, source, 12).tolist() == their_greedy(reference, source, 12)
