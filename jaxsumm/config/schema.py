"""Every setting, with its type and default. The defaults are Le's baseline; `docs/settings.md` explains each key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxsumm.config.callables import short_name
from jaxsumm.config.mappings import FrozenDict

PHASES = ("ml", "discriminator", "rl")
ADVERSARIAL_REWARD = "rouge-rp-adv"
BUILT_IN_REWARDS = ("rouge-1", "rouge-2", "rouge-l", "rouge-rp", ADVERSARIAL_REWARD, "rouge-stems", "length-ratio")
# The keys that can also name a user's code, to which `KEY_args` passes settings.
BUILT_IN = {
    "model.encoder": ("bilstm",),
    "rl.objective": ("policy-gradient",),
    "rl.reward": BUILT_IN_REWARDS,
    "validation.metric": ("rouge1", "rouge2", "rougeL", "rougeLsum", "chrf", "reward"),
}
ARGUMENT_KEYS = tuple(f"{key}_args" for key in BUILT_IN)
# Each of these is one setting, though its value may be a mapping.
MAPPING_KEYS = ("rl.reward", "from_pairs", *ARGUMENT_KEYS)
TAG_STREAMS = ("pos", "dep")
PHASE_LENGTH_KEYS = ("steps", "epochs", "epochs_for_pairs")
MAX_BEAM_SIZE = 256
MAX_LENGTH = 1_000
_LENGTH_MARGIN = 1.5
_TOKENS_A_WORD = 3


def room_for(words: int) -> int:
    """The tokens that leave room for this many words, with their punctuation or in pieces."""
    return min(_TOKENS_A_WORD * words, MAX_LENGTH)


@dataclass(frozen=True)
class DataConfig:
    source_column: str | None = None
    target_column: str | None = None
    encoding: str = "utf-8"
    valid_size: int | None = None
    test_size: int | None = None
    split_seed: int = 0
    ldc_source: str = "sentence"
    ldc_agencies: tuple[str, ...] = ()
    ldc_filter: bool = True
    mask_digits: bool = False
    tokenized: bool | None = None
    max_source_tokens: int = 100
    max_target_tokens: int = 30
    vocab_size: int = 30_000
    min_count: int = 1
    spacy_model: str = "en_core_web_sm"
    word_vectors: str | None = None


@dataclass(frozen=True)
class ModelConfig:
    pretrained: str | None = None
    frozen_tables: bool = False
    embedding_size: int = 128
    encoder: str = "bilstm"
    encoder_args: Mapping[str, Any] = field(default_factory=FrozenDict)
    encoder_size: int = 256
    decoder_size: int = 256
    attention: str = "bilinear"
    coverage: bool = False
    input_feeding: bool = True
    output: str = "tied"
    tags: tuple[str, ...] = ()
    tag_embedding_size: int = 30
    tag_size: int = 64
    word_counts: bool = False
    word_shortcut: bool = False
    keywords: bool = False
    trail: bool = False
    denoising: bool = False
    members: int = 1

    @property
    def output_size(self) -> int:
        """The width of the decoder's output vector."""
        return self.embedding_size if self.output == "tied" else self.decoder_size


@dataclass(frozen=True)
class LossConfig:
    average: str = "token"
    coverage_weight: float = 1.0
    keyword_weight: float = 0.5
    denoising_weight: float = 0.5


@dataclass(frozen=True)
class PhaseConfig:
    """What every phase has. `steps` wins over `epochs` when both are given."""

    steps: int | None = None
    epochs: float | None = None
    epochs_for_pairs: int | None = None
    optimizer: str = "adam"
    learning_rate: float = 0.001
    warmup: float = 0.0
    decay: str = "none"
    weight_decay: float = 0.0
    clip_norm: float = 2.0
    validate_every_examples: int | None = None
    patience: int | None = 5


@dataclass(frozen=True)
class MLConfig(PhaseConfig):
    epochs: float | None = 10.0
    dropout: float = 0.0
    word_dropout: float = 0.0
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class DiscriminatorConfig(PhaseConfig):
    embedding_size: int = 100
    filters: int = 512
    filter_widths: tuple[int, ...] = (1, 3, 5)
    frozen: bool = False


@dataclass(frozen=True)
class RLConfig(PhaseConfig):
    min_pairs: int = 0
    objective: str = "policy-gradient"
    objective_args: Mapping[str, Any] = field(default_factory=FrozenDict)
    reward: str | Mapping[str, float] = "rouge-l"
    reward_args: Mapping[str, Any] = field(default_factory=FrozenDict)
    beta: float = 2000.0
    baseline: str = "greedy"
    baseline_learning_rate: float = 0.001
    samples: int | None = None
    alpha: float = 1.0
    alpha_ramp_examples: int = 0
    kl_weight: float = 0.0
    entropy_weight: float = 0.0

    @property
    def reward_weights(self) -> Mapping[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else self.reward

    def reward_args_of(self, part: str) -> dict[str, Any]:
        """A mapping under the name of one of the user's rewards is for that one; all else is for each of them."""
        names = {name for full in self.reward_weights if ":" in full for name in (full, short_name(full))}
        own = {name: args for name, args in self.reward_args.items() if name in names and isinstance(args, Mapping)}
        shared = {name: value for name, value in self.reward_args.items() if name not in own}
        return {**shared, **own.get(short_name(part), {}), **own.get(part, {})}

    @property
    def sample_count(self) -> int:
        return self.samples or (4 if self.baseline == "leave-one-out" else 1)

    @property
    def mixes_likelihood(self) -> bool:
        return self.alpha < 1 or self.alpha_ramp_examples > 0


@dataclass(frozen=True)
class DecodeConfig:
    beam_size: int | None = None
    mbr_over_beam: bool = False
    keep_denials: bool = False
    samples: int = 0
    temperature: float = 0.7
    min_length: int = 0
    max_length: int = 30
    fit_max_length: bool = False
    min_words: int | None = None
    max_words: int | None = None
    length_penalty: float = 0.0
    block_ngrams: int = 0
    batch_size: int = 32


@dataclass(frozen=True)
class ValidationConfig:
    metric: str = "rougeL"
    metric_args: Mapping[str, Any] = field(default_factory=FrozenDict)
    examples: int = 2000
    greedy: bool = False
    start_is_candidate: bool = False


@dataclass(frozen=True)
class LogConfig:
    every: int = 20
    examples: int = 4
    tensorboard: bool = False
    wandb: bool = False
    callback: str | None = None
    name: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class CheckpointConfig:
    every_steps: int | None = None
    every_seconds: float = 300.0


@dataclass(frozen=True)
class Config:
    seed: int = 0
    batch_size: int = 32
    micro_batches: int = 1
    length_buckets: int = 4
    precision: str = "float32"
    clip_each_member: bool = True
    from_pairs: Mapping[str, Mapping[str, Any]] = field(default_factory=FrozenDict)
    corpus_pairs: int | None = None
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    ml: MLConfig = field(default_factory=MLConfig)
    discriminator: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    rl: RLConfig = field(default_factory=RLConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    log: LogConfig = field(default_factory=LogConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)

    def phase(self, name: str) -> PhaseConfig:
        return getattr(self, name)

    def epochs(self, phase: str) -> float:
        """A phase's length when it has no `steps`. The adversarial reward brings one epoch of pretraining with it."""
        epochs = self.phase(phase).epochs
        if epochs is not None:
            return epochs
        return 1.0 if phase == "discriminator" and self.adversarial else 0.0

    def fitted_to(self, long_headline: int | None) -> "Config":
        """With the `decode.max_length` that suits a corpus, if `decode.fit_max_length` asks for that."""
        decode = self.decode
        if not (decode.fit_max_length and long_headline):
            return self
        asked_for = max(decode.min_length, room_for(decode.max_words or decode.min_words or 0))
        length = min(max(math.ceil(_LENGTH_MARGIN * long_headline), asked_for), decode.max_length)
        return replace(self, decode=replace(decode, max_length=length, fit_max_length=False))

    def runs(self, phase: str) -> bool:
        steps = self.phase(phase).steps
        return (self.epochs(phase) if steps is None else steps) > 0

    @property
    def phases(self) -> tuple[str, ...]:
        return tuple(phase for phase in PHASES if self.runs(phase))

    @property
    def adversarial(self) -> bool:
        return ADVERSARIAL_REWARD in self.rl.reward_weights and self.runs("rl")
