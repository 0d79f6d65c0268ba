"""One process of a job of two, which meets one fault after another: `job CONFIG DATA`. It prints each message."""

import os
import sys
from contextlib import nullcontext
from unittest import mock

import jax

from jaxsumm import UserError, train
from jaxsumm.run import checkpoints


def fails_in_process_1(batch):
    fails_in_process_1.calls = getattr(fails_in_process_1, "calls", 0) + 1
    if jax.process_index() == 1 and fails_in_process_1.calls == 4:  # The first step calls it twice.
        raise ConnectionError("the judge is away")
    return [len(tokens) for tokens in batch.output_tokens]


if __name__ == "__main__":
    config, data = sys.argv[1:]
    is_second = os.environ["JAXSUMM_PROCESS_INDEX"] == "1"
    own_reward = ["ml.steps=0", "discriminator.steps=0", "rl.reward=tests.run.job:fails_in_process_1"]
    attempts = [
        (data, "mistake", ["ml.stpes=3"] if is_second else []),
        (data, "unlike", ["seed=1"] if is_second else []),
        ("nowhere" if is_second else data, "no-data", []),
        (data, "taken", []),
        (data, "reward", own_reward),
        (data, "full", ["ml.steps=1000000", "ml.validate_every_examples=6000000", "checkpoint.every_seconds=0.5"]),
    ]
    for corpus, out, settings in attempts:
        full_disk = mock.patch.object(checkpoints, "_write_parts", side_effect=OSError("the disk is full"))
        try:
            with full_disk if out == "full" else nullcontext():
                train(config, corpus, out, settings)
        except UserError as error:
            print(f"{out}: {error}", flush=True)
    print("headlines:", train(config, data, "run").summarize(["ba ce di do .", "du bo ca ca be ."]), flush=True)
