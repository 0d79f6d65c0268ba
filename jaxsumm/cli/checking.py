"""What can be known to be wrong with a command without running it. No corpus is read, and nothing is written.

Each check is the command's own. A run need not have finished: an earlier job may still be training it.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxsumm.cli import plans
from jaxsumm.cli.app import with_encoding
from jaxsumm.cli.bench import config_and_settings
from jaxsumm.cli.studies import parse_share, parse_systems
from jaxsumm.cli.text import file_and_settings, files_to_write
from jaxsumm.config import Config, load_config, override
from jaxsumm.config.loading import parse_overrides
from jaxsumm.config.schema import MAX_LENGTH
from jaxsumm.errors import UserError

Given = dict[str, Any]  # A command's parameters, by their names in its function.


def check_command(root: Any, words: list[str], elsewhere: bool) -> None:
    """`root` is the parser's context. If the command is to run `elsewhere`, only its words and settings count."""
    command, names = root.command, []
    while words and hasattr(command, "resolve_command"):
        name, command, words = command.resolve_command(root, words)
        names.append(name)
    given = command.make_context(name, words, parent=root).params
    given["settings"] = with_encoding(given.get("settings"), given.get("encoding"))
    if needed := {"train": "out", "ablate": "data"}.get(name):
        plans.check_options(given["dry_run"], given["as_json"], given[needed], f"--{needed}")
    if given.get("encoding"):
        from jaxsumm.data.formats.files import require_codec

        require_codec(given["encoding"])
    _check_metrics(given.get("metric") or (), elsewhere)
    if not elsewhere:
        data = given.get("data") or ()
        _require_files([data] if isinstance(data, str) else data)
        _require_files(given.get(key) for key in ("init", "run", "folder"))
    if check := _CHECKS.get(" ".join(names)):
        check(given, elsewhere)


def _demo(given: Given, elsewhere: bool) -> None:
    from jaxsumm.demo.run import require_demo_or_empty

    if not elsewhere:
        require_demo_or_empty(Path(given["out"]))


def _prepare(given: Given, elsewhere: bool) -> None:
    from jaxsumm.data.prepare import check_out

    load_config(given["config"], given["settings"])
    if _sees_out(given, elsewhere):
        check_out(Path(given["out"]))


def _train(given: Given, elsewhere: bool) -> None:
    from jaxsumm.run.folder import Run
    from jaxsumm.training.interrupts import StopRequest
    from jaxsumm.training.request import Request, check_phases

    if elsewhere:
        check_phases(load_config(given["config"], given["settings"]), bool(given["init"]))
        return
    request = Request.checked(given["config"], given["settings"], given["out"], given["init"], StopRequest())
    if given["out"]:
        Run(given["out"]).require_ours_or_empty()
    if request.begun:
        Run(given["out"]).require_same_settings(request.config)


def _ablate(given: Given, elsewhere: bool) -> None:
    from jaxsumm.experiments.ablation.checks import check_options
    from jaxsumm.experiments.ablation.runner import plan
    from jaxsumm.experiments.ablation.suite import blamed_on, check_names, load_suite
    from jaxsumm.training.request import check_phases

    check_options(given["split"], parse_share(given["share"]))
    suite = load_suite(given["suite"], given["settings"])
    systems = suite.systems | parse_systems(given["system"] or [])
    check_names([*suite.variants, *(name for name, file in systems.items() if file)])
    if elsewhere:
        _check_metrics(suite.metrics, elsewhere)
        for name, config in suite.variants.items():
            with blamed_on(f"variant {name}"):
                check_phases(config)
        return
    plan(given["suite"], given["out"], given["settings"], split=given["split"], metrics=given["metric"] or ())
    _require_files(file.replace("{split}", given["split"]) for file in systems.values())


def _bench(given: Given, elsewhere: bool) -> None:
    from jaxsumm.bench import sweep

    config = load_config(*config_and_settings(given["config"], given["settings"]))
    sweep.checked_works(given["work"] or (), given["target"], given["seeds"], bool(given["devices"] or given["trace"]))
    sweep.swept_settings(config, given["batch_size"] or (), given["precision"] or (), given["source_length"])
    if given["target"] and not elsewhere:
        sweep.require_cuda_plugin()


def _info(given: Given, elsewhere: bool) -> None:
    from jaxsumm.info import config_or_run_at

    if not elsewhere:
        config_or_run_at(given["config_or_run"], given["settings"])
    elif given["settings"]:  # Without any, it may name a run that is there.
        load_config(given["config_or_run"], given["settings"])


def _summarize(given: Given, elsewhere: bool) -> None:
    file, settings = file_and_settings([*filter(None, [given["file"]]), *given["settings"]])
    _check_loading(given, settings, elsewhere)
    if not elsewhere and file != "-":
        _require_files([file])


def _evaluate(given: Given, elsewhere: bool) -> None:
    from jaxsumm.evaluation import check_split

    check_split(given["split"])
    _check_loading(given, given["settings"], elsewhere)
    if not elsewhere:
        files_to_write(given["outputs"], given["per_example"], given["run"], given["data"])


def _export(given: Given, elsewhere: bool) -> None:
    from jaxsumm.exporting import new_folder

    _check_checkpoint(given, elsewhere)
    if _sees_out(given, elsewhere):
        new_folder(given["out"])


def _score(given: Given, elsewhere: bool) -> None:
    from jaxsumm.score_files import require_plain_text

    files = [*filter(None, map(given.get, ("outputs", "a", "b", "sources"))), *given["references"]]
    require_plain_text(files)
    if not elsewhere:
        _require_files(file for file in files if file != "-")


def _report(given: Given, elsewhere: bool) -> None:
    from jaxsumm.experiments.load_study import require_study
    from jaxsumm.experiments.statistics import require_difference

    for difference in given["difference"] or ():
        require_difference(difference)
    if not elsewhere:
        require_study(given["folder"])


def _export_ratings(given: Given, elsewhere: bool) -> None:
    from jaxsumm.experiments.load_study import require_study
    from jaxsumm.experiments.ratings import check_counts, new_folder

    check_counts(given["raters"], given["samples"])
    if _sees_out(given, elsewhere):
        new_folder(given["out"])
    if not elsewhere:
        require_study(given["folder"])


def _import_ratings(given: Given, elsewhere: bool) -> None:
    from jaxsumm.experiments.ratings import exported_folder

    if not elsewhere:
        exported_folder(given["folder"])
        _require_files(given["sheets"] or ())


_CHECKS: dict[str, Callable[[Given, bool], None]] = {
    "demo": _demo,
    "prepare": _prepare,
    "train": _train,
    "ablate": _ablate,
    "bench": _bench,
    "info": _info,
    "summarize": _summarize,
    "evaluate": _evaluate,
    "export": _export,
    "score": _score,
    "compare": _score,
    "report": _report,
    "ratings export": _export_ratings,
    "ratings import": _import_ratings,
}


def _sees_out(given: Given, elsewhere: bool) -> bool:
    """A bucket is the same place from every machine. As a `Path`, its name has lost a slash."""
    return not elsewhere or ":/" in str(given["out"])


def _check_loading(given: Given, settings: list[str], elsewhere: bool) -> None:
    from jaxsumm.run.folder import Run
    from jaxsumm.summarizer import KEYS_OF_A_TRAINED_RUN, config_for_loading

    if elsewhere:  # The run's own limit is not known.
        override(
            load_config(Config(), {"decode.max_length": MAX_LENGTH}), parse_overrides(settings), KEYS_OF_A_TRAINED_RUN
        )
    else:
        config_for_loading(Run(given["run"]), parse_overrides(settings))
    _check_checkpoint(given, elsewhere)


def _check_checkpoint(given: Given, elsewhere: bool) -> None:
    from jaxsumm.run.checkpoints import Checkpoints, parse_choice
    from jaxsumm.run.folder import Run

    if elsewhere:
        parse_choice(given["checkpoint"])
    else:
        run = Run(given["run"])
        Checkpoints(run).require_possible(given["checkpoint"], run.config.phases)


def _check_metrics(names: Sequence[str], elsewhere: bool) -> None:
    from jaxsumm.scores import check_metric_name, load_metrics

    for name in names:
        check_metric_name(name)
    if not elsewhere:
        load_metrics(names)


def _require_files(names: Iterable[str | None]) -> None:
    from jaxsumm.data.formats.files import exists, reading

    for name in filter(None, names):
        with reading(name):
            if not (name.lower().startswith("nltk:") or exists(name)):
                raise UserError(f"{name}: no such file or folder")
