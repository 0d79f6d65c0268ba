import json
import subprocess
import sys
from importlib.util import find_spec

import jax
import pytest

from jaxsumm import load_config
from jaxsumm.errors import UserError
from jaxsumm.generators import first_weights
from jaxsumm.process import CUDA_PLUGINS
from jaxsumm.text.vocabulary import EOS
from jaxsumm.timing import bench
from jaxsumm.timing.bench import Sweep
from jaxsumm.timing.gpu_target import count_launches
from jaxsumm.timing.measure import (
    GIGAWORD_SENTENCES,
    FixedLengthSummarizer,
    Round,
    config_for,
    example_flops,
    generate_examples,
    output_lengths,
    prepare_work,
    summarize_rounds,
)
from tests.support.command import attempt

SMALL = load_config("tiny", {"batch_size": 8, "data.max_source_tokens": 32, "decode.min_length": 0})


def test_a_sentence_step_counts_the_arithmetic_worked_out_on_paper():
    source_token = 2 * (2 * 384 * 1024) + 2 * 512 * 256
    target_token = 2 * (512 * 1024 + 256 * 256 + 512 * 256 + 256 * 128 + 128 * 30_000) + 2 * 2 * 30 * 256
    assert example_flops(load_config("le2020/baseline"), "ml", 30, 9, 1) == 3 * (30 * source_token + 9 * target_token)


def test_generated_pairs_have_gigawords_lengths():
    examples = generate_examples(load_config("le2020/baseline"), GIGAWORD_SENTENCES, 4000)
    assert examples.source_lengths.mean() == pytest.approx(31.4, abs=0.4)
    assert examples.target_lengths.mean() == pytest.approx(8.3 + 1, abs=0.15)


@pytest.mark.parametrize("work", ["greedy", "beam"])
def test_an_untrained_model_is_made_to_end_at_headline_lengths(work):
    config = config_for(work, SMALL)
    examples = generate_examples(config, GIGAWORD_SENTENCES, 8)
    summarizer = FixedLengthSummarizer(config, examples.vocabulary, first_weights(config, examples.vocabulary))
    decoded = summarizer.decode([examples.source(index) for index in range(8)])[:, 0]
    assert (decoded == EOS).argmax(-1).tolist() == output_lengths(8, 1)[:, 0].tolist()
    assert output_lengths(64, 2).mean() == pytest.approx(8.3, abs=0.1)


def test_a_round_of_adversarial_steps_counts_real_examples_and_the_hosts_rewards(tmp_path):
    timed = prepare_work("adversarial", config_for("adversarial", SMALL), GIGAWORD_SENTENCES, 2)()
    assert (timed.batches, timed.examples) == (2, 16)
    assert 16 < timed.source_tokens < 16 * 32
    assert 0 < timed.host_seconds["rewards"] < timed.seconds


def test_figures_come_from_the_median_round():
    figures = summarize_rounds([Round(4, 128, 900, 100, seconds, {"rewards": 0.1}) for seconds in (1.0, 2.0, 7.0)])
    assert (figures["examples_per_second"], figures["tokens_per_second"]) == (64, 500)
    assert (figures["batch_ms"], figures["batch_ms_range"]) == (500, [250, 1750])
    assert figures["host_share"] == pytest.approx(0.03)


def test_the_command_prints_json_that_makes_a_table():
    command = [sys.executable, "-m", "jaxsumm", "bench", "tiny", "--work", "greedy", "--rounds", "1", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(result["work"], result["batch_size"]) for result in report["results"]] == [("greedy", 32)]
    assert report["results"][0]["device"] in bench.results_table(report)
    assert f"jax {jax.__version__}" in bench.hardware_line(report)


def test_a_sweep_goes_on_past_a_size_that_does_not_fit(monkeypatch):
    def child(command, input, **_):
        if json.loads(input)["settings"]["batch_size"] == 4096:
            return subprocess.CompletedProcess(command, 1, "", "RESOURCE_EXHAUSTED: Out of memory")
        result = {"device": "cpu", "matrix_rate_flops": 400, "examples_per_second": 10, "example_flops": 20}
        return subprocess.CompletedProcess(command, 0, json.dumps(result), "")

    monkeypatch.setattr(subprocess, "run", child)
    too_large, small = Sweep(SMALL, ["ml"], [4096, 8]).run()["results"]
    assert too_large["error"] == "does not fit in memory"
    assert small["share_of_matrix_rate"] == 0.5


def test_an_unknown_work_is_refused_by_name():
    with pytest.raises(UserError, match="not sampling"):
        Sweep(SMALL, ["sampling"]).check()


HLO = """HloModule step, entry_computation_layout={(f32[4]{0})->f32[4]{0}}

%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  %a = f32[4]{0} tanh(%p)
  ROOT %b = f32[4]{0} negate(%a)
}

%one (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %f = f32[4]{0} fusion(%p), kind=kLoop, calls=%fused, metadata={op_name="jit(step)/while(body)"}
}

%two (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  %m = (f32[4]{0}, /*index=1*/s8[64]{0}) custom-call(%p, %p), custom_call_target="__cublas$gemm"
  %g = f32[4]{0} get-tuple-element(%m), index=0
  ROOT %c = f32[4]{0} copy(%g)
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %k = pred[] constant(true)
  %b = f32[4]{0} bitcast(%x)
  ROOT %result = f32[4]{0} LINE
}
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fusion(%b), kind=kLoop, calls=%fused", 1),
        ("reduce(%b, %k), dimensions={}, to_apply=%two", 1),
        ("call(%b), to_apply=%two", 2),
        ('while(%b), condition=%one, body=%two, backend_config={"known_trip_count":{"n":"10"}}', 30),
        ("while(%b), condition=%one, body=%two", 21),
        ("conditional(%k, %b, %b), branch_computations={%one, %two, %one}", 2),
        ("conditional(%k, %b, %b), true_computation=%one, false_computation=%two", 2),
    ],
)
def test_launches_count_each_kernel_each_iteration_and_the_most_expensive_branch(line, expected):
    assert count_launches(HLO.replace("LINE", line), while_iterations=7) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "h100"], "CUDA plugin, though no GPU. In a clone of jaxsumm, run: pip install '.[cuda]'"),
        (["--seeds", "8"], "give --target"),
        (["--target", "h100", "--seeds", "8", "--work", "beam"], "no decoding --work"),
        (["--target", "h900"], "must be h100, not 'h900'"),
        (["--target", "h100", "--devices", "2"], "neither --devices nor --trace"),
    ],
)
def test_a_target_that_cannot_be_compiled_for_is_refused_with_the_cause(monkeypatch, options, message):
    monkeypatch.setattr(bench, "CUDA_PLUGINS", ["no_such_plugin"])
    result = attempt("bench", "tiny", *options)
    assert (result.status, message in result.err) == (1, True), result.err


@pytest.mark.skipif(not any(map(find_spec, CUDA_PLUGINS)), reason="JAX's CUDA plugin is not installed")
def test_les_likelihood_step_keeps_to_its_launches_on_an_h100():
    report = json.loads(attempt("bench", "le2020/baseline", "--target", "h100", "--work", "ml", "--json").out)
    (result,) = report["results"]
    assert 4 * 32 < result["launches"] <= 800  # A matmul and a cell for each source position, forward and back.
    assert 3 * 4 * 5_778_945 / 1e9 < result["peak_gb"] < 0.5  # The weights, and Adam's two moments.
    assert "32 x 10" in bench.results_table(report)
