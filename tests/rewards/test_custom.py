import pickle
import sys
from dataclasses import astuple, replace

import numpy as np
import pytest

from jaxsumm import Config, load_config, plugins, prepare
from jaxsumm.config.schema import RLConfig
from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD
from jaxsumm.rewards import Reward, RewardBatch
from jaxsumm.text.vocabulary import EOS
from jaxsumm.training.outputs import Outputs
from jaxsumm.training.phases import PolicyPhase
from tests.support.phases import NARROW

NAME = "lab.mine:brevity"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write modules of the package `lab`, in the current folder, which is not on the import path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab").mkdir()

    def forget():
        for name in ("lab", "lab.mine", "lab.helper"):
            sys.modules.pop(name, None)

    def write(code, module="mine"):
        forget()
        (tmp_path / "lab" / f"{module}.py").write_text(code)

    yield write
    forget()


def texts():
    columns = [["S one"] * 2 + ["S two"] * 2, ["a", "a a", "b c", ""], ["R one"] * 2 + ["R two"] * 2]
    return RewardBatch(*columns, *([text.lower().split() for text in column] for column in columns))


def load(name=NAME):
    return Reward(RLConfig(reward=name))


def call(reward):
    return reward(texts())


def summed(reward, **args):
    return Reward(load_config("tiny", {"rl.reward": reward, "rl.reward_args": args}).rl)


def refusal(action):
    with pytest.raises(UserError) as caught:
        action()
    assert NAME in str(caught.value)
    return str(caught.value)


def test_a_function_in_the_current_folder_scores_the_outputs_in_order(write):
    write("def brevity(batch):\n    return [10 - len(tokens) for tokens in batch.output_tokens]")
    assert {key: values.tolist() for key, values in call(load()).items()} == {
        "reward": [9, 8, 8, 10],
        "length": [1, 2, 2, 0],
        "repetition": [0, 0.5, 0, 0],
    }


@pytest.mark.parametrize("result", ["(1, 0, 0.0, 1.0)", "[True, False, False, True]", "np.float16([1, 0, 0, 1])"])
def test_any_sequence_of_numbers_will_do(write, result):
    write(f"import numpy as np\ndef brevity(batch): return {result}")
    assert call(load())["reward"].tolist() == [1, 0, 0, 1]


def test_the_function_never_gets_an_empty_batch(write):
    write("def brevity(batch): raise AssertionError")
    assert load()(RewardBatch([], [], [], [], [], []))["reward"].shape == (0,)


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        ("[1, 2, 3]", "each of the 4 outputs, but returned shape (3,)"),
        ("[[1], [2], [3], [4]]", "shape (4, 1)"),
        ("0.5", "shape ()"),
        ("[0, float('nan'), 0, 0]", "nan for the output 'a a'"),
        ("[0, 0, -float('inf'), 0]", "-inf for the output 'b c'"),
        ("[1e39, 0, 0, 0]", "finite float32"),
        ("{}", "parts with names"),
        ("{1: [1, 2, 3, 4]}", "parts with names"),
        ("{'a': [1, 2, 3, 4], 'b': [1]}", "shape (1,)"),
        ("None", "numbers, but returned None"),
        ("[1, None, 2, 3]", "numbers, but returned [1, None, 2, 3]"),
        ("['1', '2', '3', '4']", "numbers, but returned ['1'"),
        ("[1j, 0, 0, 0]", "numbers"),
        ("[1, [2, 3], 4, 5]", "numbers"),
        ("(1 for _ in batch.outputs)", "a list or array of numbers"),
    ],
)
def test_a_bad_result_stops_the_run_with_the_functions_name(write, result, complaint):
    write(f"def brevity(batch): return {result}")
    assert complaint in refusal(lambda: call(load()))


def test_an_exception_names_the_users_line_and_not_a_librarys(write, tmp_path):
    write("import json\ndef parse(text):\n    return json.loads(text)", module="helper")
    write("from lab.helper import parse\ndef brevity(batch): return parse('{')")
    message = refusal(lambda: call(load()))
    assert "JSONDecodeError" in message
    assert f"{tmp_path / 'lab' / 'helper.py'}, line 3" in message


@pytest.mark.parametrize(
    ("code", "complaints"),
    [
        ("def other(batch): pass", ["mine.py has no function 'brevity'"]),
        ("brevity = 3", ["has no function 'brevity'"]),
        ("\nimport absent_library", ["No module named 'absent_library'", "mine.py, line 2"]),
        ("\n\ndef brevity(batch:", ["SyntaxError", "mine.py, line 3"]),
        ("1 / 0", ["ZeroDivisionError", "mine.py, line 1"]),
    ],
)
def test_a_module_that_cannot_serve_is_refused_before_training(write, code, complaints):
    write(code)
    message = refusal(load)
    assert all(complaint in message for complaint in complaints), message


def test_a_missing_module_is_named(write):
    assert refusal(load).endswith("No module named 'lab.mine'")


def test_the_current_folder_hides_no_library_afterwards(write, tmp_path):
    write("brevity = len")
    load()
    assert sys.path.index(str(tmp_path)) == len(sys.path) - 1


def test_the_version_follows_the_modules_content(write):
    versions = []
    for code in ("brevity = len", "brevity = abs", "brevity = len"):
        write(code)
        versions.append(plugins.version(NAME))
    assert versions[0] == versions[2] != versions[1]


def test_the_version_follows_a_local_module_that_is_imported_only_when_called(write):
    write("def brevity(batch):\n    import numpy\n    from . import helper")
    versions = []
    for weight in (1, -1, 1):
        write(f"import lab.mine\nWEIGHT = {weight}", module="helper")
        versions.append(plugins.version(NAME))
    assert versions[0] == versions[2] != versions[1]
    assert "lab.helper" not in sys.modules


def test_named_parts_are_added_up_unless_one_is_the_reward_and_hide_no_other_key():
    result = call(summed(lambda batch: {"length": [1, 2, 3, 4], "loss": [10] * 4}))
    assert set(result) == {"reward", "reward/length", "reward/loss", "length", "repetition"}
    assert (result["reward"].tolist(), result["length"].tolist()) == ([11, 12, 13, 14], [1, 2, 2, 0])
    assert call(summed(lambda batch: {"reward": [1] * 4, "shown": [5] * 4}))["reward"].tolist() == [1] * 4


def test_parts_that_change_between_steps_are_refused():
    names = iter("ab")
    reward = summed(lambda batch: {next(names): [0] * 4})
    call(reward)
    with pytest.raises(UserError, match="the same parts at every step"):
        call(reward)


def test_each_term_of_a_sum_gets_its_own_arguments_and_an_untouched_batch():
    def greedy(batch, scale, bonus=0):
        return [scale * len(batch.output_tokens.pop(0)) + bonus for _ in batch.outputs]

    class Words:
        def __init__(self, scale):
            self.scale = scale

        def __call__(self, batch):
            words = [self.scale * len(tokens) for tokens in batch.output_tokens]
            batch.output_tokens[0].clear()
            return {"count": words}

    result = call(summed({greedy: 0.5, Words: 2, "rouge-1": 1}, scale=3, greedy={"bonus": 1}))
    assert result["reward/greedy"].tolist() == [4, 7, 7, 1]
    assert result["reward/Words"].tolist() == result["reward/Words/count"].tolist() == [3, 6, 6, 0]
    assert result["reward"].tolist() == [8, 15.5, 15.5, 0.5]


def test_two_lambdas_in_a_sum_are_logged_apart():
    result = call(summed({(lambda batch: [1] * 4): 1, (lambda batch: [2] * 4): 10}))
    assert {result["reward/lambda"][0], result["reward/lambda-2"][0]} == {1, 2}
    assert result["reward"].tolist() == [21] * 4


def test_each_list_is_built_once_and_only_if_it_is_read():
    made, built = texts(), []
    batch = RewardBatch.from_ids(
        made.output_ids, made.reference_ids, lambda name: built.append(name) or vars(made)[name]
    )
    summed(lambda batch: batch.output_ids[:, 0])(batch)
    assert not built
    summed(lambda batch: [len(words) for words in batch.output_tokens])(batch)
    assert built == ["output_tokens"]
    with pytest.raises(UserError, match="nan for the output 'a a'"):
        summed(lambda batch: [0, float("nan"), 0, 0])(batch)
    assert pickle.loads(pickle.dumps(batch)) == made
    assert astuple(batch) == astuple(made)
    assert len(built) == 8


def test_a_reward_can_replace_a_list_of_its_batch():
    def against_itself(batch):
        return load("rouge-1")(replace(batch, reference_tokens=batch.output_tokens))["reward"]

    assert call(summed(against_itself))["reward"].tolist() == [1, 1, 1, 0]


def test_a_reward_reads_each_outputs_columns_and_whether_it_ended():
    rows = [{"source": f"a b {number}", "target": "a", "clicks": number} for number in range(12)]
    settings = {"rl.samples": 4, "batch_size": 5, "decode.max_length": 2, "rl.reward": lambda batch: batch.ended}
    config = load_config(load_config(Config(), NARROW), settings)
    store = prepare({"train": rows, "valid": rows[:1]}, config)
    phase, batches = PolicyPhase(config, store.examples("train", store.vocabulary(config))), []
    indices, _, shards = phase.load(1)
    tokens = np.broadcast_to([[4, EOS, PAD], [4, 4, 4], [4, 4, EOS], [EOS, PAD, PAD]], (*shards.rows.shape, 4, 3))
    outputs = Outputs(phase.examples, indices, shards.batch, tokens)
    assert phase.rewards({}, outputs)["reward"][shards.batch.real][0].tolist() == [1, 0, 1, 1]

    outputs.rewards(summed(lambda batch: batches.append(batch) or batch.ended), None)
    assert batches[0].columns == {"clicks": [int(source.split()[-1]) for source in batches[0].sources]}
    with pytest.raises(UserError, match=r"no column 'views' for rewards, only \['clicks'\]"):
        outputs.rewards(summed(lambda batch: batch.columns["views"]), None)
