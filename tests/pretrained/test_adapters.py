"""Adapters on a tiny random T5: against peft's, and through whole runs."""

import json
import shutil
import tracemalloc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsumm
from jaxsumm import UserError, load_config
from jaxsumm.generators import base_is_judge, build_generator, first_base, first_weights
from jaxsumm.judge import Judge, load_judge
from jaxsumm.pretrained.adapters import merged, new_adapters
from jaxsumm.pretrained.architecture import params_from_tensors, tensors_from_params
from jaxsumm.pretrained.origin import Origin
from jaxsumm.run.base_weights import load_base
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.timing.estimates import Estimator
from jaxsumm.training.run_writer import RunWriter
from tests.pretrained.test_t5 import greedy, opened, random_batch, score, their_greedy, theirs
from tests.run.toy import assert_identical
from tests.support.runs import json_lines, logged, same_weights
from tests.support.t5 import peer, write_t5

RANK = 5
SETTINGS = {
    "batch_size": 8,
    "length_buckets": 1,
    "precision": "bfloat16",
    "model.lora_rank": RANK,
    "data": {"max_source_tokens": 32, "max_target_tokens": 15},
    "ml": {"steps": 60, "learning_rate": 0.01, "dropout": 0, "validate_every_examples": 240},
    "decode": {"max_length": 15, "fit_max_length": False, "batch_size": 8, "beam_size": 1},
    "validation.examples": 8,
    "log.every": 1,
}
EVERY_PHASE = {
    "discriminator": {"steps": 2, "embedding_size": 8, "filters": 8, "filter_widths": [2]},
    "rl": {"steps": 3, "reward": "rouge-rp-adv", "kl_weight": 0.1, "learning_rate": 0.01},
}
# Where each of the original matrices is in our kernels.
IN_KERNEL = {
    **{f"SelfAttention.{name}": ("self_qkv", index) for index, name in enumerate("qkv")},
    **{f"EncDecAttention.{name}": ("source_kv", index) for index, name in enumerate("kv")},
    **{f"DenseReluDense.{name}": ("inner", index) for name, index in (("wi", 0), ("wi_0", 0), ("wi_1", 1))},
    "SelfAttention.o": ("self_out", 0),
    "EncDecAttention.q": ("source_q", 0),
    "EncDecAttention.o": ("source_out", 0),
    "DenseReluDense.wo": ("inner_out", 0),
}


def as_in_peft(adapters, name):
    """The tensor that peft calls `base_model.model.SIDE.block.LAYER.layer._.MODULE.MATRIX.lora_A.default.weight`."""
    _, _, side, _, layer, _, _, module, matrix, factor, *_ = name.split(".")
    kernel, index = IN_KERNEL[f"{module}.{matrix}"]
    down, up = (np.array(adapters[side][kernel][each][int(layer)]) for each in ("down", "up"))
    return down[:, index * RANK :][:, :RANK].T if factor == "lora_A" else up[index].T


@pytest.fixture(scope="module", params=["1.0", "1.1"])
def both(request, pieces, tmp_path_factory):
    """Our model, its base and random adapters; and the same in peft."""
    folder, random = tmp_path_factory.mktemp("t5"), np.random.default_rng(0)
    write_t5(folder, pieces, request.param)
    model, base = opened(folder)
    shapes = jax.eval_shape(lambda: new_adapters(model.architecture, base, RANK, 0))["adapters"]
    adapters = jax.tree.map(lambda each: random.normal(0, 0.1, each.shape).astype(np.float32), shapes)
    settings = peer("peft").LoraConfig(r=RANK, lora_alpha=32, target_modules="all-linear")
    reference = peer("peft").get_peft_model(theirs(folder), settings)
    trained = {name: tensor for name, tensor in reference.named_parameters() if tensor.requires_grad}
    assert sum(tensor.numel() for tensor in trained.values()) == sum(each.size for each in jax.tree.leaves(adapters))
    for name, tensor in trained.items():
        tensor.data = peer("torch").tensor(as_in_peft(adapters, name))
    return model, base, adapters, reference


def test_logits_and_gradients_are_those_of_peft(both):
    (model, base, adapters, reference), batch = both, random_batch()
    source, target = (peer("torch").tensor(ids).long() for ids in (batch.source, batch.target))
    logits = reference(input_ids=source, attention_mask=source != 0, labels=target).logits
    logits.log_softmax(-1).gather(2, target[..., None])[target != 0].sum().backward()

    def loss(adapters):
        scored = score(model, base | {"adapters": adapters}, batch)
        return (scored.log_probs[:, 0] * batch.target_mask).sum(), scored.features[:, 0]

    gradients, features = jax.jit(jax.grad(loss, has_aux=True))(adapters)
    ours = features @ (base["word_table"] / 4 if model.architecture.tied else base["output_table"]).T
    np.testing.assert_allclose(ours[batch.target_mask], logits.detach().numpy()[batch.target_mask], atol=1e-3)
    for name, tensor in reference.named_parameters():
        if tensor.requires_grad:
            tolerance = 1e-3 * float(tensor.grad.abs().max())
            np.testing.assert_allclose(as_in_peft(gradients, name), tensor.grad, atol=tolerance, err_msg=name)


def test_greedy_outputs_and_merged_weights_are_those_of_peft(both):
    (model, base, adapters, reference), source = both, random_batch().source
    params, reference = base | {"adapters": adapters}, reference.merge_and_unload()
    assert greedy(model, params, source, 10).tolist() == their_greedy(reference, source, 10)
    tensors = tensors_from_params(model.architecture, merged(params))
    for name, tensor in reference.named_parameters():
        np.testing.assert_allclose(tensors[name], tensor.detach(), atol=1e-5, err_msg=name)


def test_weights_are_loaded_in_bfloat16_without_a_copy_in_float32(tiny_t5):
    sizes = replace(Origin.fetch(str(tiny_t5)).architecture, encoder_layers=8, decoder_layers=8)
    tracemalloc.start()
    params = params_from_tensors(sizes, lambda name: np.ones(64 if "norm" in name else (64, 256), "f"), "bfloat16")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.75 * 4 * sum(leaf.size for leaf in jax.tree.leaves(params))


def test_a_model_that_is_not_pretrained_is_refused():
    with pytest.raises(UserError, match=r"model\.lora_rank .* needs model\.pretrained"):
        load_config("small", ["model.lora_rank=8"])


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The model's folder is there only while a run begins."""
    return SETTINGS | {"model.pretrained": str(tmp_path_factory.mktemp("hub") / "tiny")}


@pytest.fixture(scope="module")
def run(settings, tiny_t5, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters") / "run"
    shutil.copytree(tiny_t5, settings["model.pretrained"])
    jaxsumm.train("t5/small", corpus, folder, settings | EVERY_PHASE)
    shutil.rmtree(settings["model.pretrained"])
    return folder


def test_every_phase_trains_the_adapters_and_the_base_stays_as_it_was(run, tiny_t5):
    loss, kl = logged(run, "ml", "loss"), logged(run, "rl", "kl")
    assert loss[60] < loss[1] - 1
    assert list(logged(run, "discriminator", "loss")) == [1, 2]
    assert kl[1] == pytest.approx(0, abs=1e-6)  # Its reference is the adapters that the phase began with.
    assert abs(kl[3]) > 1e-3
    params = jaxsumm.load(run, checkpoint="last").params
    assert all(map(np.any, jax.tree.leaves(params.pop("adapters"))))
    published = Origin.fetch(str(tiny_t5)).weights()
    assert same_weights(params, jax.tree.map(lambda weight, ours: weight.astype(ours.dtype), published, params))
    assert params["word_table"].dtype == params["decoder"]["layers"]["inner"]["kernel"].dtype == jnp.bfloat16


def test_a_checkpoint_has_no_frozen_weight(run):
    parts = Checkpoints(Run(run)).latest().parts
    moments = parts["optimizers"]["generator"]
    assert [list(each) for each in (parts["generator"], parts["start"], moments["mu"])] == [["adapters"]] * 3
    assert len(list(run.glob("checkpoints/base-*"))) == 1


def test_a_killed_run_resumes_bit_for_bit_without_the_model_it_began_from(
    run, settings, tiny_t5, corpus, tmp_path, monkeypatch
):
    save, stops = RunWriter.save, [("ml", 30), ("rl", 1)]
    settings = settings | EVERY_PHASE | {"checkpoint.every_steps": 1}

    def save_and_stop(writer, progress, state):
        now = progress.phase, progress.phases[progress.phase].step
        if now in stops or progress.phase != "ml" or progress.phases["ml"].finished:
            save(writer, progress, state)
        if now in stops:
            raise InterruptedError

    monkeypatch.setattr(RunWriter, "save", save_and_stop)
    shutil.copytree(tiny_t5, settings["model.pretrained"])
    for _ in stops:
        with pytest.raises(InterruptedError):
            jaxsumm.train("t5/small", corpus, tmp_path, settings)
        shutil.rmtree(settings["model.pretrained"], ignore_errors=True)
    returned = jaxsumm.train("t5/small", corpus, tmp_path, settings)
    assert_identical(tmp_path, run)
    assert same_weights(returned.params, jaxsumm.load(run).params)


def test_an_export_is_merged_and_gives_the_same_greedy_outputs(run, corpus, tmp_path):
    ours = jaxsumm.load(run, ["precision=float32", "decode.keep_denials=false"])
    texts = [row["source"] for row in json_lines(corpus / "test.jsonl")[:8]]
    expected = [ids[ids > 1].tolist() for ids in ours.decode(ours.read(texts))[:, 0]]
    found = their_greedy(theirs(jaxsumm.export(run, tmp_path / "out")), ours.tokenizer.encode(texts).source, 15)
    assert [[token for token in ids if token > 1] for ids in found] == expected
    assert len(set(map(tuple, expected))) > 1


@pytest.mark.parametrize(("before", "after"), [(RANK, RANK), (RANK, 2), (RANK, 0), (0, RANK)])
def test_init_starts_from_the_same_model_whatever_the_two_ranks(run, before, after):
    parent, batch = jaxsumm.load(run, ["precision=float32"]), random_batch()
    init, config = jax.device_get(parent.params), load_config(parent.config, {"model.lora_rank": after})
    init = init if before else merged(init)
    base, weights = (first(config, parent.vocabulary, init) for first in (first_base, first_weights))
    shapes = jax.eval_shape(build_generator(config, parent.vocabulary).init, 0)
    assert jax.tree.all(jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), base | weights, shapes))
    expected, found = (score(parent.generator, each, batch).log_probs for each in (parent.params, base | weights))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    if before == after:
        assert same_weights(weights["adapters"], init["adapters"])


def test_a_run_of_another_rank_keeps_the_merged_weights_as_its_base(run, settings, corpus, tmp_path):
    changes = {"model.lora_rank": 2, "ml": SETTINGS["ml"] | {"steps": 1}}
    jaxsumm.train("t5/small", corpus, tmp_path, settings | changes, init=run)
    base, parent = load_base(Run(tmp_path)), merged(jaxsumm.load(run).params)
    assert same_weights(base, jax.tree.map(lambda weight, ours: weight.astype(ours.dtype), parent, base))
    own_judge = load_config(Run(run).config, {"judge.model": settings["model.pretrained"]})
    assert [base_is_judge(own_judge, Run(each).vocabulary) for each in (run, tmp_path)] == [True, False]


def addresses(params):
    return {leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(params)}


def test_a_judge_that_is_the_base_reads_it_in_training_and_in_decoding(run, settings, tiny_t5, corpus, tmp_path):
    """The model's folder is gone, so no second copy could be loaded."""
    name, texts = settings["model.pretrained"], [row["source"] for row in json_lines(corpus / "test.jsonl")[:8]]
    changes = {"ml": {"steps": 0}, "rl": {"steps": 1, "reward": "entailment"}, "judge.model": name}
    trained = jaxsumm.train("t5/small", corpus, tmp_path, settings | changes, init=run)
    assert 0 < logged(tmp_path, "rl", "reward")[1] < 1
    assert addresses(load_judge(name)._params) < addresses(trained.params)

    origin, headlines = Origin.fetch(str(tiny_t5)), [text[:20] for text in texts]
    expected = Judge(origin, origin.weights()).log_odds(texts, headlines)
    loaded = jaxsumm.load(tmp_path, ["decode.beam_size=2", "decode.judge_weight=1"])
    assert all(loaded.summarize(texts))
    assert addresses(loaded.searcher.own_judge._params) < addresses(loaded.params)
    np.testing.assert_allclose(loaded.searcher.own_judge.log_odds(texts, headlines), expected, atol=0.02)


def test_a_dry_run_counts_the_base_once_in_memory_and_on_disk(run, tiny_t5, corpus, monkeypatch):
    monkeypatch.setattr("jaxsumm.timing.estimates._step_seconds", lambda *_: 1.0)
    monkeypatch.setattr(Estimator, "_seconds_per_example", lambda *_: 1.0)
    settings = SETTINGS | {"model.pretrained": str(tiny_t5)}
    plan, checkpoints = jaxsumm.dry_run("t5/small", corpus, overrides=settings), Checkpoints(Run(run))
    base, state = (
        sum(leaf.nbytes for leaf in jax.tree.leaves(saved))
        for saved in (load_base(Run(run)), checkpoints.load("ml", checkpoints.select("ml").step).parts)
    )
    assert 1e9 * plan["phases"][0]["checkpoint_gb"] == pytest.approx(state)
    assert 1e9 * plan["disk_gb"] == pytest.approx(base + 4 * state)
    assert 1e9 * plan["peak_gb"] > base + state
    config = load_config("t5/small", settings)
    two_seeds = Estimator(config, jaxsumm.prepare(corpus, config)).cost("ml", seeds=2)
    assert two_seeds.peak_bytes == pytest.approx(2e9 * plan["peak_gb"] - base)


def test_a_study_stores_one_base_and_its_seeds_train_side_by_side_as_they_do_alone(run, tiny_t5, corpus, tmp_path):
    variant = {"base": "t5/small", **SETTINGS, "model.pretrained": str(tiny_t5), "rl": {"steps": 2, "kl_weight": 0.1}}
    (tmp_path / "suite.yaml").write_text(json.dumps({"seeds": 2, "variants": {"tiny": variant}}))
    jaxsumm.ablate(tmp_path / "suite.yaml", corpus, study := tmp_path / "study", side_by_side=True)
    manifests = list(study.glob("**/base-*/base/manifest.ocdbt"))
    assert len(manifests) == 1 + 4 + 2  # The study's own, and a link in each stage and each run.
    assert len({path.stat().st_ino for path in manifests}) == 1
    moved, alone = (study / "runs/tiny/seed-0").rename(tmp_path / "moved"), logged(run, "ml", "loss")
    assert same_weights(load_base(Run(moved)), load_base(Run(run)))
    assert logged(moved, "ml", "loss")[3] == pytest.approx(alone[3], rel=0.01)
    assert logged(study / "runs/tiny/seed-1", "ml", "loss")[3] != pytest.approx(alone[3], rel=1e-4)
