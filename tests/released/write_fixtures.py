"""How the folders beside this file were written, each by the release that it is named for.

    PYTHONPATH=checkout/of/90cbfec python write_fixtures.py 0.1.0    # It needs en_core_web_sm.
    PYTHONPATH=checkout/of/850907c python write_fixtures.py 850907c  # That release also calls itself 0.1.0.

Each run is stopped part way, by SIGTERM. `expected.json` has its command, the headlines that it gave then, and the
rows that it logged when a copy was resumed to the end. A later release gets a folder of its own.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

WORK = Path("/tmp/fixtures")  # Runs record absolute paths.
os.environ["JAXSUMM_CACHE"] = str(WORK / "cache")
os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{WORK}-compiled"

import jaxsumm  # noqa: E402
from jaxsumm.errors import Interrupted  # noqa: E402
from jaxsumm.run.log import MetricsLog  # noqa: E402

NARROW = "batch_size=16 model.embedding_size=8 model.encoder_size=8 model.decoder_size=8 data.min_count=4"
SHORT = "log.every=2 validation.examples=8 decode.batch_size=8"
FIRST_RUNS = {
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
FIRST_SUITE = """\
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

SECOND_RUNS = {
    "default": {
        "config": "default",
        "data": "store",
        "settings": "length_buckets=1 ml.steps=200 ml.learning_rate=0.03 ml.validate_every_examples=3200 rl.steps=8",
        "stopped": ["rl", 4],
    },
    "t5": {
        "config": "t5/small",
        "data": "store",
        "settings": "model.pretrained=random-t5 model.frozen_tables=false batch_size=16 length_buckets=1 "
        "ml.steps=600 ml.learning_rate=0.02 ml.validate_every_examples=9600",
        "stopped": ["ml", 590],
        "sizes": "",
    },
    "reward": {
        "config": "small",
        "data": "store",
        "settings": "length_buckets=1 ml.steps=200 ml.learning_rate=0.03 ml.validate_every_examples=3200 rl.steps=8 "
        "rl.reward=released_code:brief rl.reward_args.limit=2",
        "stopped": ["rl", 4],
    },
}
SECOND_SUITE = """\
base: tiny
seeds: 2
metrics: [released_code:characters]
settings:
  batch_size: 16
  data: {min_count: 4}
  model: {embedding_size: 4, encoder_size: 4, decoder_size: 4}
  ml: {steps: 60, learning_rate: 0.05, validate_every_examples: 960}
  log: {every: 2}
variants:
  brief: {rl.steps: 4, rl.reward: released_code:brief}
  self-critical: {rl.steps: 10}
"""
OWN_CODE = """\
def brief(batch, limit=3):
    return [-abs(len(words) - limit) for words in batch.output_tokens]


def characters(outputs, references, sources):
    return [len(output) for output in outputs]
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


def freeze(name, config, data, settings, stopped, sizes=NARROW):
    settings = f"{sizes} {SHORT} {settings}".split()
    with stopping_at(*stopped), suppress(Interrupted):
        jaxsumm.train(config, data, name, settings)
    headlines = jaxsumm.load(name).summarize(sentences())
    resumed = shutil.copytree(name, WORK / "resumed" / name)
    jaxsumm.train(config, data, resumed, settings)
    later_rows = rows(resumed / "metrics.jsonl")[len(rows(WORK / name / "metrics.jsonl")) :]
    return {"config": config, "data": data, "settings": settings, "headlines": headlines, "later_rows": later_rows}


def sentences():
    return [row["source"] for row in rows(WORK / "corpus" / "test.jsonl")[:6]]


def write_first():
    from jaxsumm.experiments.demo_corpus import write_demo_corpus

    write_demo_corpus(WORK / "corpus", pairs=200)
    jaxsumm.prepare("corpus", "le2020/pos-dep", "tagged-store")
    runs = {name: freeze(name, **run) for name, run in FIRST_RUNS.items()}
    Path("suite.yaml").write_text(FIRST_SUITE)
    jaxsumm.ablate("suite.yaml", "corpus", "ablation")
    return {"runs": runs}


def write_second():
    from jaxsumm.demo.corpus import write_demo_corpus
    from tests.support.t5 import train_pieces, write_t5

    write_demo_corpus(WORK / "corpus", pairs=200)
    write_t5(WORK / "random-t5", train_pieces())
    Path("released_code.py").write_text(OWN_CODE)
    jaxsumm.prepare("corpus", "default", "store")
    runs = {name: freeze(name, **run) for name, run in SECOND_RUNS.items()}
    Path("suite.yaml").write_text(SECOND_SUITE)
    with stopping_at("rl", 6), suppress(Interrupted):  # Only the second variant gets so far.
        jaxsumm.ablate("suite.yaml", "corpus", "ablation", side_by_side=True)
    resumed = shutil.copytree("ablation", WORK / "resumed" / "ablation")
    jaxsumm.ablate("suite.yaml", "corpus", resumed, side_by_side=True)
    study = {}
    for run in "brief/seed-0", "brief/seed-1", "self-critical/seed-0", "self-critical/seed-1":
        headlines = json.loads((resumed / "outputs" / "test" / f"{run}.json").read_text())["headlines"]
        study[run] = {"headlines": headlines, "last_rows": rows(resumed / "runs" / run / "metrics.jsonl")[-2:]}
    return {"runs": runs, "study": study}


def main(release):
    target = Path(__file__).resolve().with_name(release)
    WORK.mkdir()
    os.chdir(WORK)
    print(f"Writing {target.name} with {jaxsumm.__file__}")
    expected = {"0.1.0": write_first, "850907c": write_second}[release]()
    Path("expected.json").write_text(json.dumps({"sentences": sentences(), **expected}, indent=1) + "\n")
    shutil.copytree(WORK, target, ignore=shutil.ignore_patterns("resumed", "random-t5", "__pycache__"))
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main(sys.argv[1])
