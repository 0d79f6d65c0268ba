"""From a run to its `Trial`: headlines, how they were written, and what training cost."""

from typing import Any

import jax
import numpy as np

from jaxsumm.config import Config
from jaxsumm.data.store import Store
from jaxsumm.experiments.analyses import measure
from jaxsumm.experiments.study import BROWSED_EXAMPLES, VALIDATION_EXAMPLES, Texts, Trace, Trial, evenly_spaced
from jaxsumm.interfaces import Source
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.metrics import metric_rows
from jaxsumm.scores import load_metric, mean_scores
from jaxsumm.summarizer import Summarizer

_EXAMPLES_FOR_THE_LOSS = 2000
_LEAST_ATTENTION = 0.01


def run_trial(run: Run, summarizer: Summarizer, store: Store, split: str, texts: Texts) -> Trial:
    """Summarise `texts`, which are all of `split` or an even sample of it, with the run's `summarizer`."""
    examples = store.examples(split, summarizer.vocabulary)
    indices = evenly_spaced(len(examples), len(texts))
    headlines = summarizer.summarize_examples(examples, indices)
    browsed = [examples.source(indices[place]) for place in evenly_spaced(len(texts), BROWSED_EXAMPLES)]
    measures = measure(headlines, texts.sources, texts.references)
    scored = evenly_spaced(len(texts), _EXAMPLES_FOR_THE_LOSS)
    sources = [examples.source(indices[place]) for place in scored]
    loss = summarizer.loss(sources, [texts.references[place][0] for place in scored])
    return Trial(headlines, measures, _traces(summarizer, browsed), _training_facts(run, summarizer) | {"loss": loss})


def validation_scores(summarizer: Summarizer, store: Store, config: Config) -> dict[str, float]:
    """ROUGE and `validation.metric` on one fixed sample of the validation split, decoded as the run decodes.

    Training's own validation cannot rank runs, since it may be greedy and its sample is a setting.
    """
    settings, texts = config.validation, Texts.from_store(store, "valid", VALIDATION_EXAMPLES)
    examples = store.examples("valid", summarizer.vocabulary)
    headlines = summarizer.summarize_examples(examples, evenly_spaced(len(examples), len(texts)))
    metrics = []
    if settings.metric != "reward":
        metrics.append(load_metric(settings.metric, settings.metric_args, "validation.metric"))
    return mean_scores(headlines, texts.references, metrics=metrics, sources=texts.sources)


def _traces(summarizer: Summarizer, sources: list[Source]) -> list[Trace]:
    traces = []
    for explanation in summarizer.explain(sources):
        attention = [
            [[place, round(weight, 2)] for place, weight in enumerate(weights) if weight >= _LEAST_ATTENTION]
            for weights in explanation.attention.tolist()
        ]
        shares = explanation.copy_probabilities
        copied = None if shares is None else [round(share, 2) for share in shares.tolist()]
        traces.append(Trace(explanation.source_tokens, explanation.tokens, copied, attention))
    return traces


def _training_facts(run: Run, summarizer: Summarizer) -> dict[str, Any]:
    phases: dict[str, dict[str, Any]] = {}
    for name, phase in Checkpoints(run).progress().phases.items():
        phases[name] = {
            "steps": phase.step,
            "best_step": phase.selected_step,
            "seconds_an_epoch": phase.training_seconds * phase.steps_per_epoch / max(phase.step, 1),
        }
    departures = []
    for row in metric_rows(run):
        if (facts := phases.get(row["phase"])) and row["step"] == facts["best_step"]:
            facts |= {key: value for key, value in row.items() if key.startswith("valid_")}
        if "departure" in row:
            departures.append(row["departure"])
    if departures and "rl" in phases:
        phases["rl"]["departure"] = float(np.mean(departures))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(summarizer.params))
    return {"parameters": parameters, "phase": summarizer.phase, "phases": phases}
