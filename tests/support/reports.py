"""The invented studies that the tests of the report share."""

import csv
import re

import yaml

from tests.support.manual import ROOT

MARKUP = "</script><b>x</b><img/src=//example.invalid/x>"
ODD = "_<b> $5 & 10%$ \\q [/x] 日本"
SOURCES = [f"the bank{n} cuts its rates {MARKUP}" for n in range(6)]
REFERENCES = [f"bank{n} cuts rates" for n in range(6)]
HEADLINES = {
    "plain": [[f"bank{n} cuts rates" for n in range(6)]] * 2,
    ODD: [["bank0 lowers rates rates", *["cuts"] * 4, MARKUP], ["cuts"] * 6],
    "=1+1": [[""] * 6],
}
SUITE = next(
    yaml.safe_load(block)
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ablations.md").read_text("utf-8"), re.DOTALL)
    if "rl.kl_weight: [" in block
)
BEST = "rl.learning_rate=0.001 rl.kl_weight=0.1"


def table(folder, name):
    with (folder / "tables" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return {row["System"]: row for row in csv.DictReader(file)}


def gain(config):
    return 2 * config.rl.kl_weight - 50 * (config.rl.learning_rate - 0.001) if config.runs("rl") else 0
