"""`cluster_job MODELS DATA`: one process of a job that takes each model through every command. It prints JSON."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxsumm
from jaxsumm import platforms
from jaxsumm.training import cluster, memory


def ranking(batch):
    advantages = batch.rewards - batch.rewards.mean(-1, keepdims=True)
    return {"ranking_loss": jaxsumm.Term(-advantages[..., None] * batch.samples.log_probs, batch.samples.weights)}


ranking.needs = jaxsumm.Needs(samples=2)


def varied(batch):
    return [len(set(text)) / 10 for text in batch.outputs]


@contextmanager
def reported(name):
    outcome = {"name": name}
    try:
        yield outcome
    except jaxsumm.UserError as error:
        outcome["error"] = str(error)
    print(json.dumps(outcome), flush=True)


def with_memory_for(seeds):
    """So little that the quick guess fails, and the compiler is asked."""
    return mock.patch.multiple(memory, state_bytes=lambda _: 1e12, device_bytes=lambda: seeds * 1e7)


def run_commands(name, config, data):
    with reported(f"{name} resume"):
        if name != "adapters":  # That run is killed in the job's first launch. The others are extended.
            jaxsumm.train(config, data, f"{name}/resumed", ["rl.steps=4"])
        jaxsumm.train(config, data, f"{name}/resumed", ["checkpoint.every_steps=5"])
    with reported(f"{name} train"), with_memory_for(1):
        jaxsumm.train(config, data, f"{name}/unbroken")
    with reported(f"{name} dry run") as outcome:
        outcome["plan"] = jaxsumm.dry_run(config, data)
    with reported(f"{name} refusal"), mock.patch.object(memory, "device_bytes", return_value=1e6):
        jaxsumm.train(config, data, f"{name}/refused", ["batch_size=6000"])
    with reported(f"{name} ablate"), with_memory_for(4):
        jaxsumm.ablate(config.with_suffix(".suite.yaml"), data, f"{name}/study", side_by_side=True)


def send_a_state_in_many_messages():
    state = {"weights": {"table": np.arange(30_000, dtype=np.float32).reshape(3, -1).T, "count": np.array(7)}, "at": 1}
    broadcast = cluster.multihost_utils.broadcast_one_to_all
    with (
        reported("large state") as outcome,
        mock.patch.object(cluster, "_MESSAGE_BYTES", (4096,)),
        mock.patch.object(cluster.multihost_utils, "broadcast_one_to_all", side_effect=broadcast) as sent,
    ):
        received = cluster.from_leader(lambda: state)
        outcome["is_equal"] = jax.tree.all(jax.tree.map(np.array_equal, received, state))
        outcome["longest"] = max(call.args[0].nbytes for call in sent.call_args_list)


if __name__ == "__main__":
    models, data = map(Path, sys.argv[1:])
    platforms.CPU = platforms.ACCELERATOR
    for name in "adapters", "adversarial", "outside", "t5":
        run_commands(name, models / f"{name}.yaml", data)
    send_a_state_in_many_messages()
    on_gpus = mock.patch("jax.default_backend", return_value="gpu")
    with reported("cache on GPUs") as outcome, on_gpus, cluster.membership():
        outcome["is_on"] = jax.config.jax_enable_compilation_cache
