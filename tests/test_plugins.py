import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from jaxsumm import UserError, load_config, plugins

NOTEBOOK = """
import functools, logging, numpy as np, flax.linen as nn
log, STOP = logging.getLogger("mine"), {"a", "the", "of"}
def scaled(by):
    return lambda batch: [by * (word in {"x", "y", "z"} or word in STOP) for word in batch.outputs if log]
class Scorer:
    def __init__(self, table): self.table = table
    def __call__(self, batch): return self.table
class Encoder(nn.Module):
    layers: int = 1
    @nn.compact
    def __call__(self, inputs): return inputs + 1
things = [scaled(2), functools.partial(scaled, by=3), Scorer(np.arange(3)), Scorer({"b", "c"}).__call__, Encoder]
"""


def cell(code, name):
    """Run code that has no file, as a notebook does."""
    namespace = {"__name__": "__main__"}
    exec(compile(code, "<cell>", "exec"), namespace)
    return namespace[name]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An importable module, `lab_encoders`, that has not been imported."""
    (tmp_path / "lab_encoders.py").write_text("class Conv:\n    def __init__(self, config, layers=1): pass")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("lab_encoders", None)


def test_callables_that_differ_get_names_that_lead_back_to_each():
    scaled, scorer = cell(NOTEBOOK, "scaled"), cell(NOTEBOOK, "Scorer")
    things = [lambda batch: 1, lambda batch: 2, scaled(1), scaled(2), scaled(object()), scaled(object()), np.mean]
    things += [functools.partial(scaled, by) for by in (1, 2)] + [scorer(np.eye(99)), scorer(np.eye(99)[::-1])]
    names = [plugins.name_of(thing) for thing in things]
    assert all(plugins.find(name, "rl.reward") is thing for name, thing in zip(names, things, strict=True))
    assert "numpy:mean" in names


def test_a_name_outlasts_a_change_of_state_and_a_rerun_of_its_cell():
    code = "def make():\n    calls = []\n    return lambda batch: calls.append(batch)\nf = make()"
    first, again = cell(code, "f"), cell("\n\n" + code, "f")
    name = plugins.name_of(first)
    first(1)
    assert plugins.name_of(first) == plugins.name_of(again) == name
    assert plugins.find(name, "rl.reward") is again


def test_names_and_versions_are_the_same_in_another_process():
    code = NOTEBOOK + "from jaxsumm import plugins\nprint([(plugins.name_of(f), plugins.version(f)) for f in things])"
    printed = [
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert printed[0] == printed[1]


def test_a_redefined_function_keeps_its_name_and_takes_effect(monkeypatch):
    found = []
    for result in (1, 2):
        function = cell(f"def brief(batch): return {result}", "brief")
        monkeypatch.setattr(sys.modules["__main__"], "brief", function, raising=False)
        config = load_config("tiny", {"rl.reward": function})
        assert config.rl.reward == "__main__:brief"
        assert plugins.load(config.rl.reward, "rl.reward")(None) == result
        found.append(plugins.versions(config)["reward"])
    assert found[0] != found[1]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("W = {}\ndef helper(): return W\ndef f(batch): return [helper() for _ in batch]", "f"),
        (NOTEBOOK.replace("{", "{{").replace("}", "}}").replace("inputs + 1", "inputs + {}"), "Encoder"),
    ],
    ids=["global", "module"],
)
def test_the_version_of_code_with_no_file_follows_what_it_uses(code, name):
    first, second, third = (plugins.version(cell(code.format(weight), name)) for weight in (1, -1, 1))
    assert first == third != second


def test_what_a_function_does_to_its_own_state_is_no_edit_but_what_its_user_does_is():
    function = cell("cache = {}\ndef f(batch): cache[batch] = 1", "f")
    with plugins.one_command():
        before = plugins.version(function)
        function("first")
    assert plugins.version(function) == before
    function.__globals__["cache"]["first"] = -1
    assert plugins.version(function) != before


def test_a_module_that_was_imported_before_jaxsumm_is_refused_once_edited(site):
    code = """
import pathlib, lab_encoders, jaxsumm
pathlib.Path(lab_encoders.__file__).write_text("class Conv: pass")
from jaxsumm import plugins
plugins.version("lab_encoders:Conv")
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=site, capture_output=True, text=True)
    assert "lab_encoders.py was edited after this process imported it" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rl.reward": lambda batch, limit=1: 0, "rl.reward_args.limt": 2}, "^rl.reward_args.limt: .* it takes limit$"),
        ({"rl.reward": lambda batch, limit: 0}, "^rl.reward_args.limit must be set"),
        ({"rl.reward": lambda batch, **more: 0, "rl.reward_args.batch": 2}, "^rl.reward_args.batch: "),
        ({"validation.metric": lambda outputs: 0}, r"must take \(outputs, references, sources\)"),
        ({"model.encoder": "lab_encoders:Conv", "model.encoder_args.depth": 2}, "^model.encoder_args.depth: "),
        ({"rl.objective": "lab_encoders:Rank"}, "^rl.objective=lab_encoders:Rank: .* has no function 'Rank'"),
        ({"rl.reward": "in-memory:lambda-00000000"}, "pass it again, from Python"),
    ],
)
def test_wrong_names_and_arguments_are_refused_by_key(site, settings, message):
    with pytest.raises(UserError, match=message):
        plugins.versions(load_config("tiny", settings))


def test_built_in_parts_have_no_version():
    assert plugins.versions(load_config("tiny")) == dict.fromkeys(["encoder", "objective", "reward", "metric"])


def test_an_exception_in_a_notebook_names_its_cell_and_line():
    function = cell("import json\ndef parse(batch):\n    return json.loads('{')", "parse")
    message = r"^validation.metric=.*parse.* raised JSONDecodeError: .* \(<cell>, line 3\)$"
    with pytest.raises(UserError, match=message), plugins.blamed(function, "validation.metric"):
        function(None)


def test_a_runs_encoder_is_trusted_only_when_it_is_named_again(site):
    stored = "lab_encoders:Conv"
    with pytest.raises(UserError, match=f"name it again with the setting model.encoder={stored}"):
        plugins.require_trusted("model.encoder", stored, None)
    with pytest.raises(UserError, match=f"trained with model.encoder={stored}, not"):
        plugins.require_trusted("model.encoder", stored, dict)
    plugins.require_trusted("model.encoder", stored, stored)
    plugins.require_trusted("model.encoder", "bilstm", None)
    assert "lab_encoders" not in sys.modules
    plugins.require_trusted("model.encoder", stored, plugins.find(stored, "model.encoder"))


def test_an_installed_entry_point_is_trusted_and_has_a_short_name(site):
    (site / "lab-1.dist-info").mkdir()
    (site / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (site / "lab-1.dist-info/entry_points.txt").write_text("[jaxsumm.encoders]\nconv = lab_encoders:Conv\n")
    plugins.require_trusted("model.encoder", "lab_encoders:Conv", None)
    assert plugins.find("conv", "model.encoder").__name__ == "Conv"
    assert plugins.versions(load_config("tiny", "model.encoder=conv"))["encoder"] == plugins.version(
        "lab_encoders:Conv"
    )
