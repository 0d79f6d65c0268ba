"""Load the `Study` in the folder of an ablation or of a single run. No code that the folder names is imported."""

import re
from dataclasses import replace
from pathlib import Path

from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.results import stored_study
from jaxsumm.experiments.runs import run_trial, shown_examples, thinned_log
from jaxsumm.experiments.study import (
    Study,
    System,
    Texts,
    Trial,
    evenly_spaced,
    first_words_system,
    usual_headline_length,
)
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.trained_on import trained_on

_MODEL = "model"


def load_study(location: Location, encoder: str | None = None, judge: str | None = None) -> Study:
    """A single run is decoded again, so an encoder or a judge of the user's own must be named."""
    require_study(location)
    if (folder := Folder(location)).exists:
        return stored_study(folder)
    named = {"model.encoder": encoder, "judge.model": judge}
    return _study_of_run(Run(location), {key: name for key, name in named.items() if name})


def require_study(location: Location) -> None:
    if not (Folder(location).exists or Run(location).exists):
        raise UserError(f"{location} is neither a run nor an ablation: it has no run.json and no suite.json")


def _study_of_run(run: Run, overrides: dict[str, str]) -> Study:
    """An unfinished run is scored on validation, so that the test split stays unseen."""
    from jaxsumm.evaluation import own_store
    from jaxsumm.run.checkpoints import Checkpoints
    from jaxsumm.summarizer import load

    config, progress = run.config, Checkpoints(run).progress()
    system = System(_MODEL, config, logs={config.seed: thinned_log(run)}, examples={config.seed: shown_examples(run)})
    title, corpus = "/".join(Path(run.path).resolve().parts[-2:]), Path(run.record.data).name
    curves = Study(title, corpus, "valid", Texts([], [], tokenized=False), [system], None, [config.seed], [])
    try:
        summarizer = load(run.path, overrides)  # This comes first, since it refuses an untrusted tagger.
        store, unfinished = own_store(run, config), bool(progress.remaining(config))
        split = "valid" if unfinished or "test" not in store.splits else "test"
        texts = Texts.from_store(store, split, config.validation.examples if split == "valid" else None)
        indices = evenly_spaced(store.sizes[split], len(texts))
        leaks = trained_on(run, store).checked_count(store, split, f"its {split} split", indices)
    except UserError as error:
        # `report` and `ratings` take no settings, so the advice must name their option.
        obstacle = str(error).rstrip(".").replace("the setting model.encoder=", "--encoder ")
        obstacle = re.sub(r"judge\.model=NAME.*", "--judge NAME", obstacle)
        return replace(curves, obstacle=obstacle)
    trials: dict[int | None, Trial] = {config.seed: run_trial(run, summarizer, store, split, texts)}
    system = replace(system, trials=trials, trained_on=leaks)
    systems = [system, first_words_system(usual_headline_length(store), texts)]
    notes = ["This run is not finished. Its best checkpoint so far is scored on validation."] if unfinished else []
    return replace(curves, split=split, texts=texts, systems=systems, notes=notes)
