"""`nn.Dropout` in a user's encoder: on in likelihood training alone, and keyed by row as all our draws are."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from jaxsumm.randomness import Noise


def dropout_layers_using(noise: Noise) -> AbstractContextManager[None]:
    """Inside this block, each `nn.Dropout` needs neither a key nor `deterministic`. Its first axis is the batch."""
    calls = itertools.count()

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, call: nn.module.InterceptorContext) -> Any:
        layer = call.module
        if not (isinstance(layer, nn.Dropout) and call.method_name == "__call__"):
            return method(*args, **kwargs)
        values = args[0] if args else kwargs["inputs"]
        shared = {axis % values.ndim for axis in layer.broadcast_dims} - {0}
        ones = jnp.ones([1 if axis in shared else size for axis, size in enumerate(values.shape)], values.dtype)
        return values * replace(noise, dropout_rate=layer.rate).dropout(ones, f"dropout layer {next(calls)}")

    return nn.intercept_methods(intercept)
