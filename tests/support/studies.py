"""An ablation's folder filled with given headlines, so that reports and ratings need no training."""

import json
from pathlib import Path

import numpy as np

from jaxsumm.config import load_config
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.suite import Suite, load_suite
from jaxsumm.experiments.analyses import measure
from jaxsumm.experiments.study import Texts, Trace, Trial

TRAINING = {"parameters": 1234, "phase": "ml", "phases": {"ml": {"steps": 9, "best_step": 6, "seconds_an_epoch": 2.5}}}


def write_ablation(path, sources, references, headlines, outside=None, settings=()):
    """`headlines[name]` has a list for each seed. A word is copied, with all the attention, if its source has it."""
    folder, texts = Folder(path), Texts(sources, [[reference] for reference in references], tokenized=True)
    seeds = list(range(max(map(len, headlines.values()))))
    config = load_config("le2020/baseline", settings)
    suite = Suite("made-up", dict.fromkeys(headlines, config), seeds, next(iter(headlines)))
    facts = {"corpus": "news", "first_words": 2, "code": "now"}
    folder.begin(suite, "test", texts, outside or {}, {}, facts)
    for job in suite.jobs:
        for lines in headlines[job.variant][job.config.seed :][:1]:
            traces = list(map(_trace, sources, lines))
            trial = Trial(lines, measure(lines, sources, texts.references), traces, TRAINING)
            folder.save(
                job, "test", trial, {"data_fingerprint": "", "versions": {"ml": {"code": "now", "reward": None}}}
            )
    return folder


def write_invented_results(path, suite, gain, split="test", examples=40):
    """Run `suite` in name only. A run's headlines have more of their references' words, the higher `gain(config)`."""
    folder, suite, random = Folder(path), load_suite(suite), np.random.default_rng(0)
    words = np.array([[f"w{word}" for word in random.permutation(99)[:16]] for _ in range(examples)])
    texts = Texts([" ".join(row[::-1]) for row in words], [[" ".join(row[:8])] for row in words], tokenized=True)
    facts = {"corpus": "news", "first_words": 9, "code": "now", "trained_on": dict.fromkeys(suite.variants, 0)}
    folder.begin(suite, split, texts, {}, {}, facts)
    for job in suite.jobs:
        is_right = random.random((examples, 8)) < 0.35 + gain(job.config)
        lines = [" ".join(row) for row in np.where(is_right, words[:, :8], random.choice(words[0, 8:], is_right.shape))]
        at_best = TRAINING["phases"]["ml"] | {"valid_rougeL": 35 + 100 * gain(job.config) + job.config.seed % 2}
        training = TRAINING | {"phases": {"ml": at_best}}
        trial = Trial(lines, measure(lines, texts.sources, texts.references), training=training)
        folder.save(job, split, trial, {"data_fingerprint": "", "versions": {}})
    return folder


def result(folder, variant, seed=0, split="test"):
    return json.loads(Path(folder, "results", split, variant, f"seed-{seed}.json").read_text())


def _trace(source, headline):
    forms, words = source.split(), headline.split()
    attention = [[[forms.index(word), 1.0]] if word in forms else [] for word in words]
    copied = [0.75 if word in forms else 0.0 for word in words]
    return Trace([" " + form for form in forms], [word.casefold() for word in words], copied, attention)
