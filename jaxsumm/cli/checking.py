"""What can be known to be wrong with a command without running it. No corpus is read, and nothing is written."""

from collections.abc import Iterable
from typing import Any

from jaxsumm.cli import plans
from jaxsumm.cli.app import with_encoding
from jaxsumm.cli.bench import config_and_settings
from jaxsumm.cli.studies import parse_share, parse_systems
from jaxsumm.cli.text import file_and_settings
from jaxsumm.config import Config, load_config
from jaxsumm.errors import UserError

Given = dict[str, Any]  # A command's parameters, by their names in its function.


def check_command(root: Any, words: list[str], elsewhere: bool) -> None:
    """`root` is the parser's context. If the command is to run `elsewhere`, only its words and settings count."""
    command = root.command
    while words and hasattr(command, "resolve_command"):
        name, command, words = command.resolve_command(root, words)
    given = command.make_context(name, words, parent=root).params
    settings, files = list(given.get("settings") or ()), [given.get(key) for key in ("data", "init", "run", "folder")]
    if name == "bench":
        given["config"], settings = config_and_settings(given["config"], settings)
    elif name == "summarize":
        file, settings = file_and_settings([*filter(None, [given["file"]]), *settings])
        files.append(file if file != "-" else None)
    settings = with_encoding(settings, given.get("encoding"))

    if needed := {"train": "out", "ablate": "data"}.get(name):
        plans.check_options(given["dry_run"], given["as_json"], given[needed], f"--{needed}")
    if name == "ablate":
        files += _check_ablation(given, settings, elsewhere)
    elif "config" in given:
        load_config(given["config"], settings)
    elif "run" in given and elsewhere:
        load_config(Config(), settings)
    if elsewhere:
        return
    _require_files(filter(None, files))
    if name == "train":
        _check_training(given, settings)
    elif "run" in given:
        from jaxsumm.run.folder import Run

        load_config(Run(given["run"]).config, settings)


def _check_ablation(given: Given, settings: list[str], elsewhere: bool) -> list[str]:
    """Gives the files of its outside systems."""
    from jaxsumm.experiments.ablation.checks import check_options
    from jaxsumm.experiments.ablation.runner import plan
    from jaxsumm.experiments.ablation.suite import load_suite

    check_options(given["split"], parse_share(given["share"]))
    systems = load_suite(given["suite"], settings).systems | parse_systems(given["system"] or [])
    if not elsewhere:
        plan(given["suite"], given["out"], settings, split=given["split"], metrics=given["metric"] or ())
    return [file.replace("{split}", given["split"]) for file in systems.values()]


def _check_training(given: Given, settings: list[str]) -> None:
    from jaxsumm.run.folder import Run
    from jaxsumm.training.interrupts import StopRequest
    from jaxsumm.training.request import Request

    request = Request.checked(given["config"], settings, given["out"], given["init"], StopRequest())
    if given["out"]:
        Run(given["out"]).require_ours_or_empty()
    if request.begun:
        Run(given["out"]).require_same_settings(request.config)


def _require_files(names: Iterable[str]) -> None:
    from jaxsumm.data.formats.opening import exists, reading

    for name in names:
        with reading(name):
            if not (name.lower().startswith("nltk:") or exists(name)):
                raise UserError(f"{name}: no such file or folder")
