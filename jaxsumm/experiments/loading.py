"""The `Study` in a folder, be it an ablation or a single run. Nothing that the folder names is imported."""

from dataclasses import replace
from pathlib import Path

from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.study import Study, System, Texts, first_words_system, usual_headline_length
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.metrics import read_metrics
from jaxsumm.run.tagger import require_trusted_tagger

_MODEL = "model"


def load_study(location: Location) -> Study:
    folder = Folder(location)
    if folder.exists:
        return folder.study()
    if not Run(location).exists:
        raise UserError(f"{location} is neither a run nor an ablation: it has no run.json and no suite.json")
    return _study_of_run(Run(location))


def _study_of_run(run: Run) -> Study:
    """Test stays unseen until the run is finished."""
    from jaxsumm.experiments.trials import run_trial
    from jaxsumm.run.checkpoints import Checkpoints

    config, progress = run.config, Checkpoints(run).progress()
    system = System(_MODEL, config, logs={config.seed: read_metrics(run)})
    title, corpus = "/".join(Path(run.path).resolve().parts[-2:]), Path(run.record.data).name
    curves = Study(title, corpus, "valid", Texts([], [], tokenized=False), [system], None, [config.seed], [])
    store = _store_or_obstacle(run) if progress.phases else "This run has no checkpoint yet"
    if isinstance(store, str):
        return replace(curves, notes=[f"{store}, so there are only its curves."])
    unfinished = bool(progress.remaining(config))
    split = "valid" if unfinished or "test" not in store.splits else "test"
    texts = Texts.from_store(store, split, config.validation.examples if split == "valid" else None)
    system.trials[config.seed] = run_trial(run, store, split, texts)
    systems = [system, first_words_system(usual_headline_length(store), texts)]
    notes = ["This run is not finished. Its best checkpoint so far is scored on validation."] if unfinished else []
    return replace(curves, split=split, texts=texts, systems=systems, notes=notes)


def _store_or_obstacle(run: Run) -> Store | str:
    from jaxsumm.evaluation import own_store

    try:
        require_trusted_tagger(run)
    except UserError:
        return "This run names a spaCy pipeline that may have come with it, and a pipeline can run code"
    try:
        return own_store(run, run.config)
    except UserError:
        return f"This run's corpus, {run.record.data}, is gone or has changed"
