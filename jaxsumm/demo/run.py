"""The first thing that a newcomer runs: both phases on a generated corpus, with no download."""

from pathlib import Path

from jaxsumm.demo.corpus import write_demo_corpus
from jaxsumm.errors import UserError
from jaxsumm.evaluation import Evaluation, evaluate
from jaxsumm.storage.lock import has_content, publish
from jaxsumm.terminal import say
from jaxsumm.training.train import train

_CORPUS = "generated-corpus"
_SETTINGS = {"ml.steps": 1000, "rl.steps": 150, "ml.dropout": 0.1, "data.min_count": 5, "decode.max_length": 12}


def run_demo(folder: Path) -> Evaluation:
    """Write `generated-corpus/` and `run/` in `folder`. A second call finds them there."""
    corpus = folder / _CORPUS
    require_demo_or_empty(folder)
    say("This demo trains on a generated corpus: its sentences come from a small grammar, and are not real news.")
    with publish(corpus) as draft:
        if draft:
            write_demo_corpus(draft)
    train("tiny", corpus, folder / "run", _SETTINGS)
    return evaluate(folder / "run")


def require_demo_or_empty(folder: Path) -> None:
    if has_content(folder) and not any(_CORPUS in entry.name for entry in folder.iterdir()):
        raise UserError(f"{folder} holds something other than the demo; choose a new or empty folder for --out")
