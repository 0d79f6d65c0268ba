import pytest

from jaxsumm import load_config
from jaxsumm.config.loading import Command, command_of, sized_for
from jaxsumm.run.resuming import keep_earlier_settings

OWN_REWARD = {"rl.reward": "lab:brief"}


def test_a_run_that_began_with_its_presets_validation_keeps_it_but_passes_it_to_no_other_reward():
    begun = load_config("tiny", OWN_REWARD | {"validation.metric": "rougeL"})
    begun_by, config = Command("tiny", ("rl.min_pairs", "rl.reward")), load_config("tiny", OWN_REWARD)
    for command in command_of("tiny", OWN_REWARD), command_of(config, {}):
        assert keep_earlier_settings(config, command, begun, begun_by, "The run") == begun
    other = load_config("tiny", {"rl.reward": "rouge-2"})
    assert (
        keep_earlier_settings(other, command_of(other, {}), begun, begun_by, "The variant").validation.metric
        == "reward"
    )


@pytest.mark.parametrize("preset", ["small", "t5/small"])
def test_a_run_that_any_rl_key_once_gave_the_phase_resumes_with_it(preset):
    changes = {"rl.patience": None}
    begun = sized_for(load_config(preset, changes | {"rl.min_pairs": 0}), 5000)
    begun_by = Command(preset, ("rl.min_pairs", "rl.patience"))
    assert (
        keep_earlier_settings(load_config(preset, changes), command_of(preset, changes), begun, begun_by, "The run")
        == begun
    )


def test_a_config_resumes_a_run_from_before_its_preset_followed_the_corpus():
    begun = load_config("small", {"from_pairs": {}, "rl.min_pairs": 0, "ml.dropout": 0.3})
    config = load_config("small", {"ml.dropout": 0.3})
    assert (
        keep_earlier_settings(config, command_of(config, {}), begun, Command("small", ("ml.dropout",)), "The run")
        == begun
    )


def test_a_run_that_stored_the_old_default_of_32_goes_on_with_automatic_batches(capsys):
    begun, command = load_config("tiny", {"decode.batch_size": 32}), command_of("tiny", {})
    assert keep_earlier_settings(load_config("tiny"), command, begun, command, "The run").decode.batch_size is None
    assert not capsys.readouterr().err
