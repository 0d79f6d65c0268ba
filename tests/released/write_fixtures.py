"""How `0.1.0/` was written. Run it only with that release (commit 90cbfec) and `en_core_web_sm` on the path.

    PYTHONPATH=path/to/that/checkout python write_fixtures.py

Each run is stopped part way, by SIGTERM. `expected.json` has its command, the headlines that it gave then, and the
rows that it logged when a copy was resumed to the end. A later release gets a folder of its own.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

WORK = Path("/tmp/fixtures")  # Runs record absolute paths.
os.environ["JAXSUMM_CACHE"] = str(WORK / "cache")

from jaxsumm.experiments.demo_corpus import write_demo_corpus  # noqa: E402

import jaxsumm  # noqa: E402
from jaxsumm.errors import Interrupted  # noqa: E402
from jaxsumm.run.metrics import MetricsLog  # noqa: E402

NARROW = "batch_size=16 model.embedding_size=8 model.encoder_size=8 model.decoder_size=8 data.min_count=4"
SHORT = "log.every=2 validation.examples=8 decode.batch_size=8"
RUNS = {
    "members": {
        "config": "default",
        "data": "corpus",
        "settings": "length_buckets=1 ml.steps=160 ml.clip_norm=0.2 ml.validate_every_examples=1920",
        "stopped": ["ml", 120],
    },
    "tags": {
        "config": "le2020/pos-dep",
        "data": "tagged-store",
        "settings": "length_buckets=2 model.tag_embedding_size=4 model.tag_size=4 decode.max_length=12 "
        "ml.steps=160 ml.learning_rate=0.03 ml.validate_every_examples=2400",
        "stopped": ["ml", 150],
    },
    "adversarial": {
        "config": "xu2019/rouge-rp-adv",
        "data": "corpus",
        "settings": "length_buckets=1 decode.max_length=12 ml.steps=150 ml.learning_rate=0.03 discriminator.steps=10 "
        "discriminator.embedding_size=4 discriminator.filters=4 rl.steps=10 rl.beta=1 rl.learning_rate=0.003",
        "stopped": ["rl", 4],
    },
}
SUITE = """\
base: tiny
seeds: 1
settings:
  batch_size: 16
  data: {min_count: 4}
  model: {embedding_size: 4, encoder_size: 4, decoder_size: 4}
  ml: {steps: 60, learning_rate: 0.05}
variants:
  likelihood: {rl.steps: 0}
  self-critical: {rl.steps: 4}
"""


def stopping_at(phase, step):
    write = MetricsLog.write

    def write_then_stop(log, *row):
        write(log, *row)
        if row[:2] == (phase, step) and "loss" in row[2]:
            signal.raise_signal(signal.SIGTERM)

    return mock.patch.object(MetricsLog, "write", write_then_stop)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def freeze(name, config, data, settings, stopped, sentences):
    settings = f"{NARROW} {SHORT} {settings}".split()
    with stopping_at(*stopped), suppress(Interrupted):
        jaxsumm.train(config, data, name, settings)
    headlines = jaxsumm.load(name).summarize(sentences)
    resumed = shutil.copytree(name, WORK / "resumed" / name)
    jaxsumm.train(config, data, resumed, settings)
    later_rows = rows(resumed / "metrics.jsonl")[len(rows(WORK / name / "metrics.jsonl")) :]
    return {"config": config, "data": data, "settings": settings, "headlines": headlines, "later_rows": later_rows}


def main():
    target = Path(__file__).resolve().with_name(jaxsumm.__version__)
    WORK.mkdir()
    os.chdir(WORK)
    write_demo_corpus(WORK / "corpus", pairs=200)
    jaxsumm.prepare("corpus", "le2020/pos-dep", "tagged-store")
    sentences = [row["source"] for row in rows(WORK / "corpus" / "test.jsonl")[:6]]
    runs = {name: freeze(name, **run, sentences=sentences) for name, run in RUNS.items()}
    Path("suite.yaml").write_text(SUITE)
    jaxsumm.ablate("suite.yaml", "corpus", "ablation")
    Path("expected.json").write_text(json.dumps({"sentences": sentences, "runs": runs}, indent=1) + "\n")
    shutil.copytree(WORK, target, ignore=shutil.ignore_patterns("resumed"))
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
