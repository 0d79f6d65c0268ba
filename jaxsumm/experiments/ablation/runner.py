"""`ablate`: check the suite, prepare the corpus, and then train and score the runs that are not finished.

Most checks here have one purpose: results from different settings, data or code must never share a table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple

from jaxsumm import platforms, plugins
from jaxsumm.config import Config, flatten, from_dict, to_dict
from jaxsumm.config.comparing import effective_settings, in_words
from jaxsumm.config.loading import Command, Overrides
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.formats.files import digest_files, read_lines
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.prepare import UsedStore, prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder, changed_settings, stages_of
from jaxsumm.experiments.ablation.results import Column, MetricValues, metric_columns, stored_study
from jaxsumm.experiments.ablation.suite import Job, Settings, Suite, blamed_on, check_names, load_suite
from jaxsumm.experiments.ablation.worker import Schedule, Scoring, Worker, require_code_of_row
from jaxsumm.experiments.analyses import first_words
from jaxsumm.experiments.study import SPLIT_NAMES, Study, Texts, first_words_name, usual_headline_length
from jaxsumm.generators import origin_of
from jaxsumm.run.folder import software_versions, with_lasting_tagger
from jaxsumm.run.migrations import adapted_to_store, stored_config, stored_settings
from jaxsumm.run.resuming import keep_earlier_settings, require_code_of
from jaxsumm.run.trained_on import TrainedOn, what_counts
from jaxsumm.scores import MetricSpec
from jaxsumm.storage.filesystem import UNFINISHED, Location, exists, listing, require_not_read
from jaxsumm.terminal import say
from jaxsumm.training import cluster
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.request import check_trainable


class Outcome(NamedTuple):
    study: Study
    failed: list[Job]


class Ablation(NamedTuple):
    """A checked command whose corpus is prepared. `stores` has an entry for each variant."""

    suite: Suite
    folder: Folder
    corpus: str
    stores: dict[str, Store]
    columns: dict[str, Column]


@plugins.one_command()
def ablate(
    suite: str | Path | Settings,
    data: Data,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    systems: Mapping[str, Location] | None = None,
    metrics: Sequence[MetricSpec] = (),
    side_by_side: bool | None = None,
) -> Outcome:
    """Train and score the runs of `suite` that `out` does not hold yet.

    With `share=(I, N)`, this is the Ith of N commands that work on the study at once. `systems` names files with other
    systems' headlines. Each of `metrics`, a name or a function, adds a column. `side_by_side` trains a variant's seeds
    in one program, which is the default on an accelerator. In a job of several processes, each one makes this call.
    """
    with cluster.membership(), StopRequest() as stop:
        ablation = check_and_prepare(suite, data, out, overrides, split, share, metrics, stop)
        folder, jobs = ablation.folder, ablation.suite.jobs
        with stop.at_once():
            scoring = _begin(ablation, split, systems or {}) if cluster.is_leader() else None
        with stop.at_once():
            if not folder.exists:
                raise UserError(
                    f"{folder.path} does not exist on this host; --out must be in a bucket or a shared disk"
                )

        if side_by_side is None:
            side_by_side = platforms.tuning().batches
        # Ordered by variant, each share starts on its own variant and finds all of that one's seeds ready together.
        variants = list(ablation.suite.variants)
        ordered = sorted(jobs, key=lambda job: variants.index(job.variant)) if side_by_side else jobs
        schedule = Schedule(folder, ordered, split, share)
        worker = Worker(folder, ablation.stores, scoring, schedule, stop, side_by_side)
        stop.by_leader(worker.start, jobs)
        schedule.run(worker.do, stop)
        with stop.at_once():
            return Outcome(stored_study(folder), [job for job in jobs if exists(folder.failure(job, split))])


def check_and_prepare(
    source: str | Path | Settings,
    data: Data,
    out: Location,
    overrides: Overrides,
    split: str,
    share: tuple[int, int],
    metrics: Sequence[MetricSpec],
    stop: StopRequest,
) -> Ablation:
    """Check the command, prepare its corpus, and choose the settings for its size. Nothing is written in `out`."""
    with stop.at_once():
        check_options(split, share)
        folder, corpus, suite = Folder(out), as_location(data), load_suite(source, overrides)
        configs = adapted_to_store([(config, suite.commands[name]) for name, config in suite.variants.items()], corpus)
        suite = replace(suite, variants=dict(zip(suite.variants, configs, strict=True)))
    suite, used = _check_on_leader(suite, folder, split, stop)
    with stop.at_once():
        columns, stores = metric_columns(suite, metrics), _prepare_stores(suite, corpus, used)
        suite = suite.sized_for({name: store.sizes["train"] for name, store in stores.items()})
    cluster.require_agreement({f"the fingerprint of {name}'s data": stores[name].fingerprint for name in stores})
    return Ablation(suite, folder, corpus, stores, columns)


def check_options(split: str, share: tuple[int, int]) -> None:
    if split not in SPLIT_NAMES:
        raise UserError(f"--split must be valid or test, not {split!r}")
    if not 1 <= share[0] <= share[1]:
        raise UserError(f"--share I/N needs I from 1 to N, not {share[0]}/{share[1]}")


def _check_on_leader(asked: Suite, folder: Folder, split: str, stop: StopRequest) -> tuple[Suite, dict[str, UsedStore]]:
    """The leader reads the folder, and sends all processes the checked suite and the stores that its runs began on."""
    settings = {
        f"{key} of {name}": value
        for name, config in asked.variants.items()
        for key, value in flatten(to_dict(config)).items()
    }
    cluster.require_agreement({"--out": str(folder.path), "--split": split, "seeds": asked.seeds, **settings})

    def read() -> list[Any]:
        suite = check_suite(asked, folder)
        used = {name: store for name, config in suite.variants.items() if (store := folder.used_store(config))}
        return [{name: to_dict(config) for name, config in suite.variants.items()}, suite.inputs, used]

    variants, inputs, used = stop.by_leader(read)
    suite = replace(asked, variants={name: from_dict(each) for name, each in variants.items()}, inputs=inputs)
    return suite, {name: UsedStore(*store) for name, store in used.items()}


def check_suite(suite: Suite, folder: Folder) -> Suite:
    """Make the checks that need no corpus. Returns the suite with the settings to resume with, and its `inputs`."""
    _require_ours_or_empty(folder)
    variants = {name: with_lasting_tagger(config) for name, config in resumed_variants(suite, folder).items()}
    digest, inputs = cache(lambda path: path and digest_files([expanduser(path)]).hex()), {}  # noqa: PTH111
    for name, config in variants.items():
        with blamed_on(f"variant {name}"):
            inputs[name] = check_trainable(config) | {"word_vectors": digest(config.data.word_vectors)}
            if origin := origin_of(config):
                inputs[name]["pretrained"] = origin.checksum
    suite = replace(suite, variants=variants, inputs=inputs)
    for name, config in variants.items():
        _require_same_variant(folder, suite, name)
        require_code_of_row(folder, Job(name, config, inputs[name]))
    _require_distinct_stages(suite)
    _warn_of_identical_variants(suite)
    _warn_of_added_rl(suite)
    return suite


def _require_ours_or_empty(folder: Folder) -> None:
    if not folder.exists and exists(folder.path):
        ours = folder.path.is_dir() and all(entry.name.endswith(UNFINISHED) for entry in listing(folder.path))
        if not ours and not folder.exists:  # Another share may have begun just now.
            raise UserError(f"{folder.path} holds something other than an ablation; choose a new folder for --out")


def resumed_variants(suite: Suite, folder: Folder) -> dict[str, Config]:
    """Apply the rule for resuming to each variant. A new one follows an earlier variant of the same preset."""
    settings = folder.recorded("variants")
    commands = {name: Command.from_dict(fields) for name, fields in folder.recorded("commands").items()}
    # An edit of the user's code that was accepted once stays accepted.
    accepted = {version for each in settings.values() for version in each.get("accept_code", ())}
    variants = {}
    for name, asked in suite.variants.items():
        command = suite.commands[name]
        config = replace(asked, accept_code=tuple(sorted({*accepted, *asked.accept_code})))
        own = next((found.settings for found in folder.finished(name)), settings.get(name))
        alike = (other for other in settings if other not in commands or commands[other].preset == command.preset)
        if followed := name if own else next(alike, None):
            earlier = stored_config(own or settings[followed])
            earlier = replace(earlier, seed=config.seed, accept_code=config.accept_code)
            config = keep_earlier_settings(config, command, earlier, commands.get(followed), f"The variant {name}")
        variants[name] = config
    return variants


def _require_same_variant(folder: Folder, suite: Suite, name: str) -> None:
    """A variant's settings may change only until it has a finished run."""
    config = suite.variants[name]
    advice = "Repeat the command that made it, rename the variant, or choose another --out"
    for earlier in folder.finished(name):
        settings = stored_settings(earlier.settings)
        found = changed_settings(settings, replace(config, seed=settings["seed"]))
        vectors = settings["data.word_vectors"], config.data.word_vectors
        if earlier.word_vectors and all(vectors):
            if earlier.word_vectors != suite.inputs[name]["word_vectors"]:
                raise UserError(
                    f"{earlier.path} was trained with other word vectors than are in {vectors[1]}. {advice}"
                )
        elif vectors[0] != vectors[1]:
            found["data.word_vectors"] = vectors
        if found and earlier.path.is_dir():
            advice = f"If it was trained further, move it out of the ablation. Or else {advice[0].lower()}{advice[1:]}"
        if found:
            raise UserError(f"{earlier.path} holds another variant named {name}: {in_words(found)}. {advice}")


def _require_distinct_stages(suite: Suite) -> None:
    """A stage's hash leaves out the tagger's path, so variants that differ only in that would share a stage."""
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        if config.model.tags:
            twin = first_with.setdefault(stages_of(config)[0].name, name)
            if suite.variants[twin].data.spacy_model != config.data.spacy_model:
                raise UserError(
                    f"the variants {twin} and {name} would share their training, though their data.spacy_model "
                    "differs; run an ablation for each tagger, each with its own --out"
                )


def _warn_of_identical_variants(suite: Suite) -> None:
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        settings = effective_settings(config) | {"data.word_vectors": suite.inputs[name]["word_vectors"]}
        twin = first_with.setdefault(repr((settings, config.model.tags and config.data.spacy_model)), name)
        if twin != name:
            say(f"{name} will be identical to {twin}: they differ only in settings that have no effect.")


def _warn_of_added_rl(suite: Suite) -> None:
    """Name the variants that run RL on a small corpus only because another variant changes that phase."""
    if names := [name for name in suite.given_rl if {"ml", "rl"} <= {*suite.variants[name].phases}]:
        say(
            f"{', '.join(names)} will have an rl phase even on a small corpus, since another variant changes that "
            "phase or leaves it out. For a control without RL, add a variant with rl.steps: 0."
        )


def _prepare_stores(suite: Suite, data: str, used: dict[str, UsedStore]) -> dict[str, Store]:
    prepared: dict[object, Store] = {}
    stores = {}
    # Those with tags come first, so that a missing spaCy model is reported before any work.
    for name, config in sorted(suite.variants.items(), key=lambda variant: not variant[1].model.tags):
        needs = config.data, bool(config.model.tags)
        with blamed_on(f"variant {name}"):
            stores[name] = prepared[needs] = prepared.get(needs) or prepare(data, config, used=used.get(name))
            stores[name].vocabulary(config)
    return stores


def _begin(ablation: Ablation, split: str, systems: Mapping[str, Location]) -> Scoring:
    """Make the checks that need the corpus, and then write the manifest and score the baselines."""
    suite, folder, data, stores, columns = ablation
    require_same_data(folder, suite, stores)
    texts = common_texts(folder, stores, split)
    trained_on = _count_leaks(suite, stores, split)
    length = suite.first_words or usual_headline_length(stores[suite.reference])
    files = [*suite.systems.items(), *((name, str(file)) for name, file in systems.items())]
    own_rows = [*suite.variants, first_words_name(length)]
    check_names([*own_rows, *(name for name, file in files if file)])
    outside = _outside_headlines(folder, dict(files), split, len(texts))
    if taken := outside.keys() & own_rows:
        raise UserError(f"{folder.path} has an outside system named {min(taken)}; drop it with --system {min(taken)}=")
    corpus = lasting_name(data)
    facts = {"corpus": Path(corpus).name, "first_words": length, "code": software_versions()["code"]}
    versions = {name: column.version for name, column in columns.items()}
    folder.begin(suite, split, texts, outside, versions, facts | {"trained_on": trained_on})
    values = MetricValues(folder, split, texts)
    # These come first, so that a broken metric fails before any training.
    for headlines in [first_words(source, length) for source in texts.sources], *outside.values():
        values.score(columns, headlines)
    return Scoring(split, texts, corpus, trained_on, columns, values)


def require_same_data(folder: Folder, suite: Suite, stores: dict[str, Store]) -> None:
    """Refuse stages that were made from another corpus, tagger or pretrained model, or were trained further.

    A stage's name is a hash of its settings, which shows none of these.
    """
    other_data = UserError(f"{folder.path} holds runs on other data than --data; give their corpus, or another --out")
    for name, store in stores.items():
        if any(found.data_fingerprint != store.fingerprint for found in folder.finished(name)):
            raise other_data
    stages = {stage: job.variant for job in suite.jobs for stage in stages_of(job.config, job.word_vectors)}
    for stage, name in stages.items():
        if run := folder.begun(stage):
            if run.record.data_fingerprint != stores[name].fingerprint:
                raise other_data
            if found := changed_settings(run.config, stage.config):
                raise UserError(f"{run.path} was trained further: {in_words(found)}. Move it out of the ablation")
            require_code_of(run, stage.config, suite.inputs[name])
            if run.record.versions.get("pretrained") not in (None, suite.inputs[name].get("pretrained")):
                raise UserError(
                    f"{folder.path} holds runs that began from other weights than {stage.config.model.pretrained} has "
                    "now; put those back, or choose another --out"
                )
            tagger = run.record.versions["tagger"]
            if tagger and tagger != stores[name].tagger_for(stage.config.data.spacy_model):
                raise UserError(
                    f"{folder.path} holds runs tagged by {tagger}; give that data.spacy_model, or another --out"
                )


def common_texts(folder: Folder, stores: dict[str, Store], split: str) -> Texts:
    """The examples on which every row is scored. They must be the same for all variants and for earlier results."""
    common: tuple[str, Texts] | None = None
    for name, store in {store.path: (name, store) for name, store in stores.items()}.values():
        if split not in store.splits:
            raise UserError(f"the data has no {split} split; hold one out with data.test_size=N, or use --split valid")
        texts = Texts.from_store(store, split)
        common = common or (name, texts)
        if _differ(texts, common[1]):
            raise UserError(
                f"the variants {common[0]} and {name} have different {SPLIT_NAMES[split]} sets, so their scores "
                "cannot be compared; give them the same data.* settings for reading and splitting"
            )
    assert common
    if folder.has_headlines(split) and _differ(folder.texts(split), common[1]):
        raise UserError(f"{folder.path} holds scores on another {split} set; choose another --out")
    return common[1]


def _differ(first: Texts, second: Texts) -> bool:
    return (first.sources, first.references) != (second.sources, second.references)


def _count_leaks(suite: Suite, stores: dict[str, Store], split: str) -> dict[str, int | None]:
    """How many of the scored sources each variant sees in training."""
    counts: dict[tuple[Path, str | None], int] = {}
    for name, config in suite.variants.items():
        store = stores[name]
        if (store.path, config.model.pretrained) in counts:
            continue
        origin = origin_of(config)
        found = TrainedOn.from_store(store, origin.pieces if origin else None).count(store, split)
        if 2 * found > store.sizes[split]:
            raise UserError(
                f"the data for training has {found:,} of the {store.sizes[split]:,} {SPLIT_NAMES[split]} sources too, "
                f"so the scores would mislead. {what_counts(split)} Keep each source in only one split"
            )
        counts[store.path, config.model.pretrained] = found
    return {name: counts[stores[name].path, config.model.pretrained] for name, config in suite.variants.items()}


def _outside_headlines(folder: Folder, files: Mapping[str, str], split: str, count: int) -> dict[str, list[str]]:
    """Other systems' headlines: those that the folder holds, and those of `files`. An empty path drops a row."""
    rows = {name: lines for name, lines in folder.outside_headlines(split).items() if files.get(name) != ""}
    other_split = next(name for name in SPLIT_NAMES if name != split)
    for name, file in files.items():
        if file:
            listed_sources = folder.path / "outputs" / split / "sources.txt"
            require_not_read(listed_sources, [file.replace("{split}", split)], "listing the sources")
            rows[name] = _read_headlines(file.replace("{split}", split), split, count)
            for other, lines in folder.outside_headlines(other_split).items():
                if lines == rows[name] and "{split}" not in file:
                    raise UserError(
                        f"{file} was given for the {SPLIT_NAMES[other_split]} examples, so it cannot be scored on "
                        f"{split}. Give a file for outputs/{split}/sources.txt or, if the mistake was the earlier one, "
                        f"drop that row with --split {other_split} --system {other}="
                    )
    return rows


def _read_headlines(path: str, split: str, count: int) -> list[str]:
    try:
        lines = [line.strip() for line in read_lines(path)]
    except UserError as error:
        if isinstance(error.__context__, UnicodeError):
            raise UserError(f"{path} is not UTF-8: save it as that, since --encoding is the corpus's alone") from None
        raise
    if len(lines) < count or any(lines[count:]):
        raise UserError(
            f"{path} has {len(lines):,} lines, and needs one for each of the {count:,} {SPLIT_NAMES[split]} examples. "
            f"An ablation lists their sources in outputs/{split}/sources.txt"
        )
    return lines[:count]
