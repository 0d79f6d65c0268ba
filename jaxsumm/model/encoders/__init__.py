"""The encoders that `model.encoder` can name, and dropout inside them. `docs/extending.md` shows how to add one."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from jaxsumm.model.encoders.bilstm import BiLSTMEncoder
from jaxsumm.randomness import Noise

ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "bilstm": BiLSTMEncoder,
}


def keyed_dropout(noise: Noise) -> AbstractContextManager[None]:
    """Inside this block, each `nn.Dropout` draws from `noise`, so it needs neither a key nor `deterministic`.

    Dropout in a user's encoder is then on only in likelihood training, and is keyed by row as all our draws are.
    The first axis of its input must be the batch.
    """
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
