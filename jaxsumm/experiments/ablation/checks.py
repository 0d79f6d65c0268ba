"""What `ablate` refuses before it trains: above all, to set results from different inputs side by side."""

from dataclasses import replace
from functools import cache
from os.path import expanduser

from jaxsumm import plugins
from jaxsumm.config.comparing import effective_settings, in_words
from jaxsumm.data.formats.files import digest_files
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.stages import changed_settings, stages_of
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on
from jaxsumm.experiments.study import SPLIT_NAMES, Texts
from jaxsumm.generators import origin_of
from jaxsumm.run.folder import with_lasting_tagger
from jaxsumm.run.migrations import stored_settings
from jaxsumm.run.resuming import require_code_of
from jaxsumm.storage.filesystem import UNFINISHED, exists, listing
from jaxsumm.terminal import say
from jaxsumm.training.request import check_trainable


def check_options(split: str, share: tuple[int, int]) -> None:
    if split not in SPLIT_NAMES:
        raise UserError(f"--split must be valid or test, not {split!r}")
    if not 1 <= share[0] <= share[1]:
        raise UserError(f"--share I/N needs I from 1 to N, not {share[0]}/{share[1]}")


def checked(suite: Suite, folder: Folder) -> Suite:
    """Refuse what can be refused without the corpus. Gives the suite as it goes on in `folder`, with its `inputs`."""
    _require_ours_or_empty(folder)
    variants = {name: with_lasting_tagger(config) for name, config in folder.as_begun(suite).variants.items()}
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
    _require_own_stages(suite)
    _say_twins(suite)
    _say_given_rl(suite)
    return suite


def require_same_data(folder: Folder, suite: Suite, stores: dict[str, Store]) -> None:
    """A stage's name says nothing of the corpus, the tagger or pretrained weights, and anyone may train on in it."""
    other_data = UserError(f"{folder.path} holds runs on other data than --data; give their corpus, or another --out")
    for name, store in stores.items():
        if any(found.data_fingerprint != store.fingerprint for found in folder.finished(name)):
            raise other_data
    for stage, name in {
        stage: job.variant for job in suite.jobs for stage in stages_of(job.config, job.word_vectors)
    }.items():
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


def require_code_of_row(folder: Folder, job: Job) -> None:
    """All the runs of one row are made by one version of the user's code."""
    if any(job.inputs.get(kind) for kind in plugins.KEYS):
        for earlier in folder.finished(job.variant):
            for versions in earlier.versions:
                plugins.require_same_code(earlier.path, versions, job.inputs, job.config.accept_code)


def common_texts(folder: Folder, stores: dict[str, Store], split: str) -> Texts:
    """The examples that every row, here already or still to come, is scored on."""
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


def _require_ours_or_empty(folder: Folder) -> None:
    if not folder.exists and exists(folder.path):
        ours = folder.path.is_dir() and all(entry.name.endswith(UNFINISHED) for entry in listing(folder.path))
        if not ours and not folder.exists:  # Another share may have begun just now.
            raise UserError(f"{folder.path} holds something other than an ablation; choose a new folder for --out")


def _require_same_variant(folder: Folder, suite: Suite, name: str) -> None:
    """A name keeps its meaning once it has a finished run. Before that it may be mended."""
    config, advice = (
        suite.variants[name],
        "Repeat the command that made it, rename the variant, or choose another --out",
    )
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


def _require_own_stages(suite: Suite) -> None:
    """A stage's name leaves out the tagger, which may move. Two that differ only in it would be trained once."""
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        if config.model.tags:
            twin = first_with.setdefault(stages_of(config)[0].name, name)
            if suite.variants[twin].data.spacy_model != config.data.spacy_model:
                raise UserError(
                    f"the variants {twin} and {name} would share their training, though their data.spacy_model "
                    "differs; run an ablation for each tagger, each with its own --out"
                )


def _say_twins(suite: Suite) -> None:
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        settings = effective_settings(config) | {"data.word_vectors": suite.inputs[name]["word_vectors"]}
        if (
            twin := first_with.setdefault(repr((settings, config.model.tags and config.data.spacy_model)), name)
        ) != name:
            say(f"{name} will be identical to {twin}: no setting that has an effect tells them apart.")


def _say_given_rl(suite: Suite) -> None:
    """A row that has begun without the phase stays without, and one with no `ml` phase never skips it."""
    if names := [name for name in suite.given_rl if {"ml", "rl"} <= {*suite.variants[name].phases}]:
        say(
            f"{', '.join(names)} will have an rl phase even on a small corpus, since another variant changes that "
            "phase or leaves it out. For a control without RL, add a variant with rl.steps: 0."
        )
