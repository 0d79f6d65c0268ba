import operator
import re
from dataclasses import replace

import numpy as np
import pytest

from jaxsumm import UserError, load_config
from jaxsumm.config import Config, RLConfig, flatten, from_dict, override, to_dict
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.loading import parse_overrides, preset_names
from jaxsumm.config.yaml_files import to_yaml
from jaxsumm.experiments.ablation.folder import stages_of
from jaxsumm.experiments.ablation.suite import load_suite


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, "utf-8")
    return path


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_trains_something_and_survives_being_saved(name):
    config = load_config(name)
    assert config.phases
    assert from_dict(to_dict(config)) == config


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("ml.learning_rate=1e-3", 0.001),
        ("ml.steps=10_000", 10_000),
        ("ml.steps = 5", 5),
        ("ml.steps=null", None),
        ("ml.patience=", None),
        ("seed=010", 10),
        ("model.coverage=True", True),
        ("model.input_feeding=no", False),
        ("model.tags=[pos, dep]", ("pos", "dep")),
        ("model.tags=pos,dep", ("pos", "dep")),
        ("model.tags=[]", ()),
        ("discriminator.filter_widths=2,3", (2, 3)),
        ("rl.reward=my.rewards:short", "my.rewards:short"),
        ("data.source_column='null'", "null"),
        *((f"data.source_column={name}", name) for name in ["no", "1.10", "#1", "Story #2", "Body: full", "a=b", "*"]),
    ],
)
def test_a_setting_means_what_was_typed(setting, expected):
    assert operator.attrgetter(setting.partition("=")[0].strip())(load_config("tiny", [setting])) == expected


@pytest.mark.parametrize(
    "setting",
    [
        "batch_size=0",
        "batch_size=null",
        "batch_size=many",
        "seed=-1",
        "precision=float16",
        "micro_batches=33",
        "ml.steps=1.5",
        "ml.steps=true",
        "ml.steps={}",
        "ml.steps=[1",
        "ml.dropout=1",
        "ml.learning_rate=nan",
        "ml.learning_rate=inf",
        "ml.decay=linear",
        "model.attention=dot",
        "model.coverage=maybe",
        "model.tags=ner",
        "model.tags=pos,pos",
        "model.tags=[[pos]]",
        "model.encoder_size=1000000",
        "discriminator.filter_widths=[]",
        "rl.reward=bleu",
        "rl.reward={}",
        "rl.reward=[rouge-l]",
        "rl.reward={rouge-l:1}",
        "rl.reward={rouge-l: 0}",
        "rl.reward={rouge-l: .inf}",
        "rl.reward={rouge-l: 1, bleu: 1}",
        "rl.reward_args.limit=3",
        "rl.objective=ppo",
        "model.encoder_args=3",
        "validation.metric=lab.py:",
        "decode.max_words=many",
        "rl.alpha=1.1",
        "rl.beta=1e200",
        "decode.temperature=1e-50",
        "decode.beam_size=0",
        "decode.min_length=16",
        "data.encoding=rot13",
        "data.spacy_model=${oc.env:HOME}",
    ],
)
def test_a_wrong_value_is_refused_in_one_line_that_starts_with_its_key(setting):
    with pytest.raises(UserError, match=rf"\A{re.escape(setting.partition('=')[0])}\b.*\Z"):
        load_config("tiny", [setting])


def test_overrides_can_be_one_string_or_numpys_numbers():
    expected = load_config("tiny", ["seed=3", "ml.dropout=0.5"])
    assert load_config("tiny", {"seed": np.int64(3), "ml": {"dropout": np.float32(0.5)}}) == expected
    assert load_config("tiny", "seed=3").seed == 3


@pytest.mark.parametrize(
    ("preset", "settings", "idle"),
    [
        ("le2020/baseline", "rl.reward=rouge-rp ml.dropout=0.1", ["rl.reward"]),
        ("le2020/baseline", "rl.reward=rouge-rp rl.epochs=1", []),
        ("le2020/rl", "ml.dropout=0.1 discriminator.steps=0", ["ml.dropout"]),
        ("le2020/rl", "model.denoising=true loss.keyword_weight=1", ["loss.keyword_weight", "model.denoising"]),
        ("default", "model.denoising=true ml.word_dropout=0 ml.epochs_for_pairs=9", ["model.denoising"]),
        ("le2020/baseline", "validation.metric=reward clip_each_member=no", ["clip_each_member", "validation.metric"]),
        ("tiny", "ml.epochs_for_pairs=9", ["ml.epochs_for_pairs"]),
        ("small", "decode.length_penalty=1 decode.temperature=1 decode.samples=4", ["decode.length_penalty"]),
        ("small", "decode.length_penalty=1 decode.temperature=1 decode.beam_size=2", ["decode.temperature"]),
    ],
)
def test_a_key_that_can_have_no_effect_is_named(preset, settings, idle, capsys):
    say_idle_keys(load_config(preset, settings.split()), parse_overrides(settings.split()))
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == idle


def test_no_number_may_be_negative():
    for key, default in flatten(to_dict(Config())).items():
        if type(default) in (int, float):
            with pytest.raises(UserError, match=f"^{key} must be"):
                load_config(Config(), {key: -1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["ml.step=3"], r"unknown key ml.step; did you mean ml.steps\?"),
        (["beam_size=3"], r"did you mean decode.beam_size\?"),
        (["ml=3"], "ml is a section"),
        (["ml.steps"], "write key=value"),
        (["=3"], "write key=value"),
        (["rl.baseline=leave-one-out", "rl.samples=1"], "rl.samples must be 2 or more"),
        (["rl.reward=rouge-rp-adv", "discriminator.steps=0"], "discriminator.steps must be above 0"),
    ],
)
def test_a_wrong_key_or_a_senseless_mix_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        load_config("tiny", settings)


def test_overrides_win_over_a_file_and_a_file_over_its_bases(tmp_path):
    write(tmp_path / "common.yaml", "base: tiny\nseed: 1\nbatch_size: 2\nml: {dropout: 0.5}\n")
    path = write(tmp_path / "mine" / "a.yaml", "\ufeffbase: ../common.yaml\r\nseed: 3\r\nml.learning_rate: 1e-4\r\n")
    expected = {"seed": 3, "batch_size": 4, "ml": {"dropout": 0.5, "learning_rate": 0.0001}}
    assert load_config(path, ["batch_size=4"]) == load_config("tiny", expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nml: {steps: [\n", r"bad.yaml, line 3: not valid YAML"),
        ("ml: {steps: 1}\nml: {dropout: 0.1}\n", "bad.yaml, line 2: .*ml is given twice"),
        ("- seed\n", "bad.yaml must hold `key: value` lines"),
        ("base: bad.yaml\n", "bad.yaml is its own base"),
        ("base: tyni\n", "tyni is neither a YAML file nor a preset.*tiny"),
        ("seed: !!python/name:os.getcwd\n", "bad.yaml, line 1: not valid YAML"),
        ("a: &a [*a]\n", "bad.yaml goes past"),
        ("[" * 99, "bad.yaml goes past"),
        pytest.param("#" * 100_001, "bad.yaml is larger than", id="too large"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_config(write(tmp_path / "bad.yaml", text))


def test_only_the_listed_keys_of_a_trained_run_can_change():
    config = load_config("tiny")
    assert override(config, ["decode.beam_size=3"], ("decode.",)).decode.beam_size == 3
    with pytest.raises(UserError, match=r"model.coverage was fixed .* decode.\*"):
        override(config, ["model.coverage=true"], ("decode.",))


def test_the_adversarial_reward_brings_its_pretraining_with_it():
    assert load_config("tiny").phases == ("ml", "rl")
    assert load_config("tiny", ["rl.reward=rouge-rp-adv"]).phases == ("ml", "discriminator", "rl")
    assert load_config("tiny", ["rl.reward=rouge-rp-adv", "rl.steps=0"]).phases == ("ml",)


def test_a_change_is_never_silenced_by_a_key_of_its_base(tmp_path):
    assert load_config("tiny", ["ml.epochs=3"]).ml.steps is None
    assert load_config("tiny", ["ml.epochs=3", "ml.steps=7"]).ml.steps == 7
    (tmp_path / "mine.yaml").write_text("base: xu2019/coverage\ndecode: {samples: 8}")
    assert load_config(tmp_path / "mine.yaml").decode.beam_size is None


@pytest.mark.parametrize(
    ("settings", "long_headline", "expected"),
    [([], 11, 17), ([], 90, 100), (["decode.min_length=25"], 11, 25), (["decode.max_length=40"], 11, 40)],
)
def test_the_longest_output_follows_the_corpus_unless_it_is_given(settings, long_headline, expected):
    assert load_config("default", settings).fitted_to(long_headline).decode.max_length == expected


def test_arguments_and_sums_come_to_one_form_however_they_are_written(tmp_path):
    text = """base: tiny
model: {encoder: "lab:Conv", encoder_args: {rate: 1e-3, layers: 3, widths: [1, 2]}}
rl: {reward: {rouge-rp: 1, "a.b:brief": 0.5}, reward_args: {brief: {limit: 8}}}"""
    config = load_config(write(tmp_path / "a.yaml", text))
    typed = [
        "model.encoder_args.layers=3",
        "model.encoder_args={widths: [1, 2], rate: 0.001}",
        "model.encoder=lab:Conv",
    ]
    typed += ["rl.reward={a.b:brief: 5e-1, rouge-rp: 1.0}", "rl.reward_args.brief.limit=8"]
    assert len({config, load_config("tiny", typed), from_dict(to_dict(config)), load_config(config)}) == 1
    assert config.model.encoder_args == {"layers": 3, "rate": 0.001, "widths": (1, 2)}
    assert flatten(to_dict(config)).keys() == flatten(to_dict(Config())).keys()
    with pytest.raises(TypeError):
        config.model.encoder_args["layers"] = 4

    assert load_config(config, "model.encoder_args.layers=4").model.encoder_args["widths"] == (1, 2)
    assert load_config(config, "model.encoder_args={layers: 4}").model.encoder_args == {"layers": 4}
    assert load_config(config, ["model.encoder=bilstm", "rl.reward={rouge-l: 1}"]).model == load_config("tiny").model
    later = load_config(config, "rl.reward={rouge-rp-adv: 2, rouge-2: 1}")
    assert later.rl.reward == {"rouge-2": 1, "rouge-rp-adv": 2}
    assert later.adversarial


def test_a_length_in_words_gets_room_in_tokens():
    assert load_config("tiny", "decode.min_words=20").decode.max_length == 60
    assert load_config("tiny", "decode.max_words=2").decode.max_length == 15
    assert load_config("default", "decode.max_words=12").fitted_to(6).decode.max_length == 36
    for settings in (["decode.max_words=20", "decode.max_length=10"], ["decode.min_words=5", "decode.max_words=4"]):
        with pytest.raises(UserError, match=r"_words \(\d+\) is above decode.max_"):
            load_config("tiny", settings)


OWN_REWARD = {"rl.reward": "lab:brief"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *((text, text) for text in ["83e1204", "1234e56", "0123", "0b101", "1:30", "2020-01-01", "="]),
        *((f'"{text}"', text) for text in ["1e3", "1.10", "no", "null", "7"]),
        *[("1e3", 1000.0), ("25e-4", 0.0025), ("1.5E3", 1500.0), ("-7", -7), ("no", False), ("null", None)],
    ],
)
def test_an_argument_has_one_type_by_every_way_that_it_can_come(tmp_path, written, expected):
    file = write(tmp_path / "a.yaml", f"base: tiny\nrl:\n  reward: lab:brief\n  reward_args:\n    x: {written}\n")
    suite = f"base: a.yaml\ngrid:\n  rl.reward_args.x:\n  - {written}\n"
    configs = [
        load_config(file),
        load_config("tiny", ["rl.reward=lab:brief", f"rl.reward_args.x={written}"]),
        load_config("tiny", OWN_REWARD | {"rl.reward_args.x": expected}),
        *load_suite(write(tmp_path / "suite.yaml", suite)).variants.values(),
        from_dict(to_dict(load_config(file))),
        load_config(write(tmp_path / "printed.yaml", to_yaml(to_dict(load_config(file))))),
    ]
    assert [repr(config.rl.reward_args["x"]) for config in configs] == [repr(expected)] * 6


@pytest.mark.parametrize("text", ["Title: short", "a #1", "*", "- a", "@desk"])
def test_an_argument_on_the_command_line_is_not_cut_up_as_yaml(text):
    config = load_config("tiny", ["rl.reward=lab:brief", f"rl.reward_args.prompt={text}"])
    assert config.rl.reward_args == {"prompt": text}


@pytest.mark.parametrize("text", ["no", "1.10", "010", "1e3", "1_0", "2020-01-01"])
def test_a_text_setting_keeps_its_spelling_in_yaml(tmp_path, text):
    file = write(tmp_path / "a.yaml", f"log: {{name: {text}}}\ndata.ldc_agencies: [{text}]\n")
    assert (load_config(file).log.name, load_config(file).data.ldc_agencies) == (text, (text,))


def selection(config):
    return config.validation.metric, config.validation.start_is_candidate


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"rl.steps": 5}, ("rougeL", True)),
        ({}, OWN_REWARD, ("reward", True)),
        ({"rl.reward": "rouge-2"}, {"validation.examples": 9}, ("reward", True)),
        ({}, {"rl.objective": "lab:Ranking"}, ("rougeL", False)),
        (OWN_REWARD, {"rl.objective": "lab:Ranking"}, ("reward", False)),
        ({"validation.metric": "rougeL"}, OWN_REWARD, ("rougeL", True)),
        (OWN_REWARD, {"validation.metric": "rouge2"}, ("rouge2", True)),
        ({"validation.start_is_candidate": True}, {"rl.objective": "lab:Ranking"}, ("rougeL", True)),
    ],
)
def test_the_users_reward_picks_the_checkpoint_unless_they_say_how_to_pick(tmp_path, first, second, expected):
    suite = {"base": "small", "settings": first, "variants": {"mine": second}}
    configs = [
        load_config("small", first | second),
        load_config(write(tmp_path / "a.yaml", to_yaml({"base": "small"} | first)), second),
        load_config(load_config("small", first), second),
        load_config(load_config("small", first | second)),
        load_suite(suite).variants["mine"],
    ]
    assert list(map(selection, configs)) == [expected] * 5


def test_a_reward_that_is_put_into_a_config_by_hand_picks_the_checkpoint():
    small = load_config("small")
    mine = replace(small, rl=replace(small.rl, reward="lab:brief"))
    assert selection(load_config(mine)) == ("reward", True)
    assert selection(load_config(Config(rl=RLConfig(steps=5, reward="lab:brief")))) == ("reward", False)
    assert selection(load_config(replace(mine, validation=replace(small.validation, metric="chrf")))) == ("chrf", True)


@pytest.mark.parametrize("base", ["small", "xu2019/rouge"])
def test_variants_with_their_own_reward_or_objective_share_the_likelihood_phase_of_the_rest(base):
    variants = {"ml": {"rl.steps": 0}, "reward": OWN_REWARD, "objective": {"rl.objective": "lab:Ranking"}}
    configs = load_suite({"base": base, "variants": variants}).variants
    assert len({stages_of(config)[0].name for config in configs.values()}) == 1
    assert [config.validation.metric for config in configs.values()] == ["rougeL", "reward", "rougeL"]


def test_the_presets_hold_the_length_unless_the_reward_may_aim_at_another():
    assert not load_config("small", {"rl.reward": {"rouge-stems": 1, "length-ratio": 0.2}}).rl.hold_length
    assert load_config("t5/base", ["rl.reward=grounded"]).rl.hold_length
    assert not load_config("small", ["rl.reward=lab:brief"]).rl.hold_length
    assert load_config("small", ["rl.reward=lab:brief", "rl.hold_length=true"]).rl.hold_length
