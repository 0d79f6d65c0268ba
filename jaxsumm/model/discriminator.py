"""Xu's discriminator D(A, H): is this the article's real headline, or the generator's?"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.config import Config, DiscriminatorConfig
from jaxsumm.interfaces import PAD, SPECIAL_COUNT, Params
from jaxsumm.model.cpu_kernels import on_rows
from jaxsumm.randomness import key_for
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary


class TextCNN(nn.Module):
    """Filters of each width, ReLU, and the maximum over real positions. An empty text gives zeros."""

    config: DiscriminatorConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, embedded: Float[Array, "*texts time embedding"], mask: Bool[Array, "*texts time"]
    ) -> Float[Array, "*texts features"]:
        embedded = jnp.where(mask[..., None], embedded, 0)
        features = []
        for index, width in enumerate(self.config.filter_widths):
            filters = nn.Dense(self.config.filters, dtype=self.dtype, name=f"filters_{index}")
            maps = on_rows(filters, _windows(embedded, width))
            features.append(jnp.where(mask[..., None], nn.relu(maps), 0).max(-2))
        return jnp.concatenate(features, axis=-1)


def _windows(embedded: Float[Array, "*texts time embedding"], width: int) -> Float[Array, "*texts time window"]:
    """Each word beside its neighbours, which makes a convolution one matmul."""
    time = embedded.shape[-2]
    padded = jnp.pad(embedded, [(0, 0)] * (embedded.ndim - 2) + [((width - 1) // 2, width // 2), (0, 0)])
    return jnp.concatenate([padded[..., shift : shift + time, :] for shift in range(width)], axis=-1)


class Discriminator(nn.Module):
    config: DiscriminatorConfig
    vocabulary_size: int
    headline_limit: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, article: Int[Array, "batch source"], headlines: Int[Array, "batch hyp time"]
    ) -> Float[Array, "batch hyp"]:
        """D's logit for each headline.

        References and samples are treated alike, so that only their words can tell them apart. Every copied, unknown
        or control token becomes the unknown token, the end token is dropped, and both are cut to the same length.
        """
        embed = nn.Embed(self.vocabulary_size, self.config.embedding_size, name="embedding")
        before_padding = jnp.cumsum(headlines[..., ::-1] != PAD, axis=-1)[..., ::-1] > 0
        in_headline = (before_padding & (jnp.cumsum(headlines == EOS, axis=-1) == 0))[..., : self.headline_limit]
        headlines = headlines[..., : self.headline_limit]
        article_features = TextCNN(self.config, self.dtype, name="article")(embed(self._known(article)), article != PAD)
        features = TextCNN(self.config, self.dtype, name="headline")(embed(self._known(headlines)), in_headline)
        article_features = jnp.repeat(article_features[:, None], headlines.shape[1], axis=1)
        return nn.Dense(1, name="logit")(jnp.concatenate([article_features, features], axis=-1))[..., 0]

    @nn.nowrap
    def _known(self, ids: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        return jnp.where((ids >= SPECIAL_COUNT) & (ids < self.vocabulary_size), ids, UNK)

    @nn.nowrap
    def logits(
        self, params: Params, article: Int[ArrayLike, "batch source"], headlines: Int[ArrayLike, "batch hyp time"]
    ) -> Float[Array, "batch hyp"]:
        return jnp.asarray(self.apply({"params": params}, jnp.asarray(article), jnp.asarray(headlines)))

    @nn.nowrap
    def initial_params(self, seed: ArrayLike) -> Params:
        ids = jnp.ones((1, 1), jnp.int32)
        return self.init(key_for(seed, "discriminator"), ids, ids[None])["params"]


def build_discriminator(config: Config, vocabulary: Vocabulary) -> Discriminator:
    limit = min(config.data.max_target_tokens, config.decode.max_length)
    return Discriminator(config.discriminator, len(vocabulary), limit, jnp.dtype(config.precision))
