"""The `Study` in a folder, be it an ablation or a single run. Nothing that the folder names is imported."""

from pathlib import Path

from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.study import Study, System, Texts, first_words_system, usual_headline_length
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.metrics import read_metrics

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
    from jaxsumm.evaluation import own_store
    from jaxsumm.experiments.trials import run_trial
    from jaxsumm.run.checkpoints import Checkpoints

    config, phases = run.config, Checkpoints(run).progress().phases
    finished = all(name in phases and phases[name].finished for name in config.phases)
    system = System(_MODEL, config, logs={config.seed: read_metrics(run)})
    systems, split, texts, notes = [system], "valid", Texts([], [], tokenized=False), []
    if not phases:
        notes.append("This run has no checkpoint yet, so there are only its curves.")
    else:
        try:
            store = own_store(run, config)
        except UserError:
            notes.append(f"The corpus, {run.record.data}, is gone or has changed, so there are only the run's curves.")
        else:
            split = "test" if finished and "test" in store.splits else "valid"
            texts = Texts.from_store(store, split, None if split == "test" else config.validation.examples)
            system.trials[config.seed] = run_trial(run, store, split, texts)
            systems.append(first_words_system(usual_headline_length(store), texts))
            if not finished:
                notes.append("This run is not finished. Its best checkpoint so far is scored on validation.")
    title, corpus = Path(run.path).resolve().name, Path(run.record.data).name
    return Study(title, corpus, split, texts, systems, systems[-1].name, [config.seed], notes)
