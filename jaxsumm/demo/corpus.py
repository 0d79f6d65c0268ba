"""A generated corpus of news sentences and headlines, so that the demo needs no download. Nothing in it is true."""

import json
import random
import re
from pathlib import Path

from jaxsumm.demo.grammar import FACTS, PHRASES, STORIES

MAX_SOURCE_TOKENS = 32
MAX_HEADLINE_TOKENS = 10

_CHOICE = re.compile(r"\[([^][]*)\]")
_SLOT = re.compile(r"\{(\w+)(?:\.(\d))?\}")
# Counts at least as many tokens as spaCy finds.
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|\w+|'s|\S")


def write_demo_corpus(folder: Path, pairs: int = 4000, seed: int = 0) -> None:
    """Write `train.jsonl`, `valid.jsonl` and `test.jsonl`. The last two each take a twentieth of the pairs."""
    rng = random.Random(seed)
    headlines: dict[str, str] = {}  # Keyed by source, so that none is in two splits.
    while len(headlines) < pairs:
        source, headline = _story(rng)
        if len(_TOKEN.findall(source)) <= MAX_SOURCE_TOKENS and len(_TOKEN.findall(headline)) <= MAX_HEADLINE_TOKENS:
            headlines[source] = headline
    lines = [json.dumps({"source": source, "target": headline}) + "\n" for source, headline in headlines.items()]
    held_out = max(pairs // 20, 1)
    splits = {"valid": lines[:held_out], "test": lines[held_out : 2 * held_out], "train": lines[2 * held_out :]}
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in splits.items():
        (folder / f"{name}.jsonl").write_text("".join(split), encoding="utf-8")


def _story(rng: random.Random) -> tuple[str, str]:
    """A sentence and a headline that tell the same facts."""
    facts: dict[str, list[str]] = {}

    def fill(slot: re.Match[str]) -> str:
        name, form = slot[1], int(slot[2] or 0)
        if name in PHRASES:
            return expand(rng.choice(PHRASES[name]))
        if name not in facts:
            facts[name] = expand(rng.choice(FACTS[name])).split("/")
        return facts[name][form]

    def expand(template: str) -> str:
        while _CHOICE.search(template):
            template = _CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), template)
        return _SLOT.sub(fill, template)

    sources, headlines = rng.choice(STORIES)
    source, headline = expand(rng.choice(sources)), expand(rng.choice(headlines))
    return _polish(source) + ".", _polish(headline)


def _polish(text: str) -> str:
    text = re.sub(r"\ba (?=[aeio])", "an ", text)
    return text[0].upper() + text[1:]
