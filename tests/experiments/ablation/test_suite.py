import re
import subprocess
from pathlib import Path

import pytest

from jaxsumm.config import load_config
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import stages_of
from jaxsumm.experiments.ablation.suite import load_suite, suite_names

ROOT = Path(__file__).parents[3]


@pytest.fixture
def suite_of(tmp_path):
    def load(text, *overrides):
        (tmp_path / "mine.yaml").write_text(text, "utf-8")
        return load_suite(tmp_path / "mine.yaml", overrides)

    return load


def test_the_shipped_suites_have_their_variants():
    suites = {name: load_suite(name) for name in suite_names()}
    sizes = {name: len(set(suite.variants.values())) for name, suite in suites.items()}
    papers = {"le2020": 8, "le2020-alpha": 4, "le2020-reduced": 8, "xu2019": 5, "xu2019-beta": 5, "xu2019-reduced": 6}
    papers |= {"le2020-retest": 3, "xu2019-retest": 6}
    assert sizes == papers | {"baselines": 4, "recipe": 6, "recipe-encoder": 6, "rewards": 6}
    assert suites["recipe"].variants["rl"] == load_config("small", ["rl.min_pairs=0"])
    epochs = {"le2020-reduced": {6}, "xu2019-reduced": {4, 6}, "le2020-retest": {1}, "xu2019-retest": {1, 1.2}}
    for name, budgets in epochs.items():
        assert {config.epochs("ml") + config.epochs("rl") for config in suites[name].variants.values()} == budgets
    for paper in "le2020", "xu2019":
        assert all(config == load_config(f"{paper}/{name}") for name, config in suites[paper].variants.items())
    collapse = suites["le2020-alpha"].variants["rl.alpha=1"].rl
    assert (collapse.alpha, collapse.patience) == (1, None)
    for name in "xu2019", "xu2019-beta", "rewards", "baselines":
        assert len({stages_of(config)[0] for config in suites[name].variants.values()}) == 1


def test_the_suites_in_the_manual_load(suite_of):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ablations.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    assert all(len(suite_of(block).variants) > 1 for block in blocks)


@pytest.mark.parametrize("paper", ["le2020", "xu2019"])
def test_a_papers_script_passes_its_arguments_on(paper, tmp_path):
    (tmp_path / "jaxsumm").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "jaxsumm").chmod(0o755)
    path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    printed = subprocess.check_output([ROOT / "bin" / f"ablate-{paper}", "--data", "my news"], env=path, text=True)
    assert printed.splitlines() == ["ablate", paper, "--data", "my news"]


def test_each_layer_changes_the_one_before(suite_of, tmp_path):
    (tmp_path / "own.yaml").write_text("base: tiny\nbatch_size: 5\n")
    suite = suite_of(
        "base: tiny\nsettings: {ml: {dropout: 0.1, weight_decay: 0.1, warmup: 0.1}}\n"
        "variants:\n  plain:\n  7: {base: own.yaml, ml.weight_decay: 0.2, ml: {warmup: 0.2}}\n"
        "grid: {model.tags: [[], [pos, dep]]}\nsystems: {theirs: out.txt}\n",
        "ml.warmup=0.3",
    )
    assert list(suite.variants) == [
        f"{name} model.tags={tags}" for name in ("plain", 7) for tags in ("[]", "[pos, dep]")
    ]
    last = suite.variants["7 model.tags=[pos, dep]"]
    assert (last.batch_size, last.ml.dropout, last.ml.weight_decay, last.ml.warmup) == (5, 0.1, 0.2, 0.3)
    assert (suite.reference, suite.seeds) == ("plain model.tags=[]", [0, 1, 2])
    assert suite.systems == {"theirs": str(tmp_path / "out.txt")}


def test_a_phases_length_for_all_switches_it_on_only_where_no_variant_has_it(suite_of):
    variants = load_suite("le2020", ["ml.steps=5", "rl.steps=6", "discriminator.steps=7"]).variants
    assert (variants["pos"].phases, variants["pos"].ml.steps) == (("ml",), 5)
    assert (variants["rl"].phases, variants["rl"].rl.steps) == (("rl",), 6)
    suite = suite_of("base: le2020/baseline\nsettings: {rl.steps: 6}\nvariants: {a: {}, b: {rl.epochs: 0}}")
    assert [config.phases for config in suite.variants.values()] == [("ml", "rl"), ("ml",)]
    suite = suite_of("base: tiny\nsettings: {discriminator.steps: 7}\nvariants: {a: {}, b: {rl.reward: rouge-rp-adv}}")
    assert [config.discriminator.steps for config in suite.variants.values()] == [None, 7]


def test_a_variant_can_rescale_the_epochs_that_all_have(suite_of):
    suite = suite_of("base: small\nsettings: {ml.epochs: 2}\nvariants: {a: {}, b: {ml.epochs_for_pairs: 500}}")
    assert [(each.ml.epochs, each.ml.epochs_for_pairs) for each in suite.variants.values()] == [(2, None), (2, 500)]


@pytest.mark.parametrize(
    ("given", "seeds"), [("seeds=2", [0, 1]), ("seeds=[7]", [7]), ("seeds=4, 2", [4, 2]), ("seed=5", [5])]
)
def test_seeds_are_a_count_or_a_list(suite_of, given, seeds):
    assert suite_of("base: tiny\nvariants: {a: {}}", given).seeds == seeds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs `variants` or a `grid`"),
        ("variant: {a: {}}", "unknown key variant; did you mean variants"),
        ("ml.steps: 3", "go under `settings:`"),
        ("variants: [a, b]", "variants must hold `name: value` lines"),
        ("variants: {a: rl.steps=0}", "variant a must hold `key: value` settings"),
        ("variants: {a: {}, b: {rl.beat: 1}}", "variant b: unknown key rl.beat; did you mean rl.beta"),
        ("variants: {a: {base: nowhere}}", "nowhere is neither a YAML file nor a preset"),
        ("variants: {a: {base: null}}", "variant a: it has no `base`"),
        ("variants: {a: {seed: 1}}", "the suite's `seeds`"),
        ("variants: {a: {}, a: {}}", "a is given twice"),
        ("variants: {off: {}}", "put quotes around it"),
        ('variants: {"a\\e[2J": {}}', "cannot name a row"),
        ("variants: {a: {}}\nreference: b", "b is not one of the variants"),
        ("variants: {a: {}}\nseeds: [1, 1]", "different seeds"),
        ("variants: {a: {}}\nseeds: 0", "seeds must be a count"),
        ("variants: {a: {}}\nseeds: [-1]", "seeds must be a count"),
        ("variants: {a: {}}\nseeds: 999999999", "past the limit"),
        ("variants: {a: {}}\nfirst_words: some", "first_words must be a number"),
        ("grid: {rl.beta: 3}", "must have a list of values"),
        ("grid: {rl.beta: [1, 3]}", "rl.beta has no effect on any row: it needs the reward rouge-rp-adv"),
        ("settings: {rl.steps: 0}\nvariants: {a: {}}\ngrid: {rl.alpha: [1]}", "rl.alpha has no effect on any row"),
        ("grid: {rl.beta: [3, 3]}", "two rows are named rl.beta=3"),
        ("grid: {a: &n [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], b: *n, c: *n, d: *n, e: *n}", "300,000 runs"),
    ],
)
def test_a_wrong_suite_is_refused_by_name(suite_of, text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{re.escape(message)}"):
        suite_of(f"base: tiny\n{text}")


def test_an_override_may_not_erase_what_the_suite_varies():
    with pytest.raises(UserError, match="beta-1 and beta-3 are identical"):
        load_suite("xu2019-beta", ["rl.beta=5"])


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        ({"log.every": 3, "checkpoint.every_steps": 1}, 3),
        ({"rl.beta": 1}, 2),
        ({"discriminator.frozen": True}, 2),
        ({"discriminator.epochs": None}, 3),
        ({"discriminator.filters": 3}, 1),
        ({"ml.learning_rate": 0.5}, 0),
        ({"seed": 1}, 0),
        ({"loss.average": "token"}, 0),
        ({"data.vocab_size": 9}, 0),
        ({"validation.metric": "rouge2"}, 0),
        ({"rl.kl_weight": 0.1}, 2),
        ({"decode.beam_size": 2}, 0),
    ],
)
def test_a_phase_is_shared_unless_a_setting_that_it_depends_on_differs(change, shared):
    first, second = (stages_of(load_config("xu2019/rouge-rp-adv", settings)) for settings in ({}, change))
    assert [a.name == b.name for a, b in zip(first, second, strict=True)] == [True] * shared + [False] * (3 - shared)


def test_greedy_validation_frees_only_the_search_from_training():
    def names(**decode):
        return [stage.name for stage in stages_of(load_config("tiny", {"validation.greedy": True, "decode": decode}))]

    assert names() == names(beam_size=4, length_penalty=1) == names(samples=8, temperature=1)
    assert not set(names()) & {*names(max_length=9), *names(block_ngrams=1)}


def test_a_variant_that_the_grid_has_no_effect_on_is_its_one_control(suite_of):
    grid = "base: tiny\ngrid: {rl.alpha: [0.5, 1], rl.steps: [3, 4]}\n"
    for control in "rl.steps", "rl.epochs":
        suite = suite_of(grid + f"variants: {{no-rl: {{{control}: 0}}}}")
        rows = {
            name: config.runs("rl") and (config.rl.alpha, config.rl.steps) for name, config in suite.variants.items()
        }
        assert rows == {"no-rl": False} | {f"rl.alpha={a} rl.steps={b}": (a, b) for a in (0.5, 1) for b in (3, 4)}
        assert suite.reference == "no-rl"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "variants: {plain: {}, adv: {rl.reward: rouge-rp-adv}}\ngrid: {rl.beta: [1, 3]}",
            ["plain", "adv rl.beta=1", "adv rl.beta=3"],
        ),
        (
            "variants: {ml: {rl.steps: 0}}\ngrid: {rl.alpha: [0.5], batch_size: [2, 4]}",
            ["ml batch_size=2", "ml batch_size=4", "rl.alpha=0.5 batch_size=2", "rl.alpha=0.5 batch_size=4"],
        ),
        (
            "grid: {rl.steps: [0, 5], rl.alpha: [0.5, 1]}\nreference: rl.steps=0 rl.alpha=1",
            ["rl.steps=0", "rl.steps=5 rl.alpha=0.5", "rl.steps=5 rl.alpha=1"],
        ),
    ],
)
def test_a_row_is_crossed_only_with_the_keys_that_have_an_effect_on_it(suite_of, text, rows):
    suite = suite_of(f"base: tiny\n{text}")
    assert (list(suite.variants), suite.reference) == (rows, rows[0])


def test_paths_in_a_suite_start_from_its_file_and_those_of_the_command_do_not(suite_of, tmp_path):
    (tmp_path / "tagger").mkdir()
    text = "base: tiny\nsettings: {data.spacy_model: tagger}\ngrid: {data.word_vectors: [a.txt, /b.txt, null]}"
    data = [config.data for config in suite_of(text).variants.values()]
    assert [each.word_vectors for each in data] == [str(tmp_path / "a.txt"), "/b.txt", None]
    assert data[0].spacy_model == str(tmp_path / "tagger")
    (config,) = suite_of(
        "base: tiny\nvariants: {a: {data.spacy_model: x}}", "data.word_vectors=a.txt"
    ).variants.values()
    assert (config.data.word_vectors, config.data.spacy_model) == ("a.txt", "x")


def test_sums_of_rewards_and_arguments_are_settings_like_any_other(suite_of):
    suite = suite_of(
        "base: tiny\nmetrics: chrf, lab:brevity\n"
        'settings: {rl.reward: {rouge-l: 1, "lab:brief": 0.5}, rl.reward_args: {most: 5}, model.encoder: "lab:Conv"}\n'
        "variants: {plain: {model.encoder: bilstm, rl.reward: {rouge-1: 1, rouge-2: 2}}, mine: {}}\n"
        "grid: {model: {encoder_args: {layers: [1, 2]}}}"
    )
    assert {
        name: (each.model.encoder_args, each.rl.reward, each.rl.reward_args) for name, each in suite.variants.items()
    } == {
        "plain": ({}, {"rouge-1": 1, "rouge-2": 2}, {}),
        "mine model.encoder_args.layers=1": ({"layers": 1}, {"rouge-l": 1, "lab:brief": 0.5}, {"most": 5}),
        "mine model.encoder_args.layers=2": ({"layers": 2}, {"rouge-l": 1, "lab:brief": 0.5}, {"most": 5}),
    }
    assert suite.metrics == ("chrf", "lab:brevity")
    grid = suite_of("base: tiny\ngrid: {rl.reward: [rouge-l, {rouge-l: 1, rouge-2: 0.5}]}")
    assert list(grid.variants) == ["rl.reward=rouge-l", "rl.reward={rouge-l: 1, rouge-2: 0.5}"]


def test_choosing_by_reward_leaves_the_likelihood_phase_shared():
    first, second = (stages_of(load_config("tiny", {"validation.metric": metric})) for metric in ("rougeL", "reward"))
    assert [a.name == b.name for a, b in zip(first, second, strict=True)] == [True, False]


def test_a_dict_is_the_suite_that_its_yaml_is_and_can_hold_functions(suite_of):
    variants = {"plain": {}, "own": {"rl": {"reward": {"rouge-l": 1, re.escape: 2}}}}
    given = load_suite({"base": "tiny", "seeds": range(2), "metrics": (re.split,), "variants": variants})
    own = '{rl.reward: {rouge-l: 1, "re:escape": 2}}'
    written = suite_of(f'{{base: tiny, seeds: 2, metrics: ["re:split"], variants: {{plain: {{}}, own: {own}}}}}')
    assert (given.variants, given.seeds, given.metrics) == (written.variants, written.seeds, written.metrics)
