"""Low-rank adapters (LoRA; Hu et al. 2021), which add `scale × down @ up` to each matrix of a frozen T5's layers.

The weights of a T5 with adapters are those of its frozen base, with one more entry, `ADAPTERS`. Matrices that stand
side by side in one kernel each have an adapter of their own, as they do in peft.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, ArrayLike, Float

from jaxsumm.interfaces import Params
from jaxsumm.model.cpu_kernels import matmul
from jaxsumm.pretrained.architecture import Architecture, matrices_in_kernels
from jaxsumm.randomness import key_for

ADAPTERS = "adapters"
ALPHA = 32  # The scale is this over the rank, so that one learning rate suits every rank.


def new_adapters(architecture: Architecture, base: Params, rank: int, seed: ArrayLike) -> Params:
    """They start as peft's do: `down` is random and `up` is zero, so they change nothing yet."""
    adapters = {}
    for (side, name), count in matrices_in_kernels(architecture).items():
        layers, inputs, outputs = base[side]["layers"][name]["kernel"].shape
        key, bound = key_for(seed, f"{side} {name} adapter"), inputs**-0.5
        adapters[side, name, "down"] = jax.random.uniform(key, (layers, inputs, count * rank), float, -bound, bound)
        adapters[side, name, "up"] = jnp.zeros((layers, count, rank, outputs // count))
    return {ADAPTERS: unflatten_dict(adapters)}


def adapter_outputs(
    adapter: Mapping[str, Array], inputs: Float[Array, "rows inputs"], dtype: str
) -> Float[Array, "rows outputs"]:
    """What one layer's adapter adds to the outputs of its kernel."""
    count, rank, _ = adapter["up"].shape
    low = jnp.split(ALPHA / rank * matmul(inputs, adapter["down"], dtype), count, axis=1)
    return jnp.concatenate([matmul(each, up, dtype) for each, up in zip(low, adapter["up"], strict=True)], axis=1)


def split_base(params: Params) -> tuple[Params, Params]:
    """The frozen base, and the rest. A generator without adapters has an empty base."""
    if ADAPTERS not in params:
        return {}, params
    return {name: part for name, part in params.items() if name != ADAPTERS}, {ADAPTERS: params[ADAPTERS]}


def rank_of(params: Params) -> int:
    return params[ADAPTERS]["encoder"]["inner"]["up"].shape[-2] if ADAPTERS in params else 0


def merged(params: Params) -> Params:
    """The float32 weights that compute the same without adapters."""
    if ADAPTERS not in params:
        return params
    weights = {path: np.array(weight, np.float32) for path, weight in flatten_dict(split_base(params)[0]).items()}
    for side, adapters in params[ADAPTERS].items():
        for name, adapter in adapters.items():
            kernels = weights[side, "layers", name, "kernel"]
            for kernel, down, up in zip(kernels, np.asarray(adapter["down"]), np.asarray(adapter["up"]), strict=True):
                kernel += ALPHA / rank_of(params) * np.hstack(np.stack(np.hsplit(down, len(up))) @ up)
    return unflatten_dict(weights)
