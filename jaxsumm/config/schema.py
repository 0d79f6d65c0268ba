"""Every setting, with its type, range and default.

The defaults are Le's baseline, and `docs/settings.md` explains each key. Loading has pydantic check the annotations.
"""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import InitVar, asdict, dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Annotated, Any, Literal, NoReturn, get_type_hints

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, SkipValidation

from jaxsumm.config.callables import NAME, short_name

PHASES = ("ml", "discriminator", "rl")
ADVERSARIAL_REWARD = "rouge-rp-adv"
DEFAULT_JUDGE = "google/flan-t5-base"
JUDGE_REWARDS = ("entailment", "entailment-odds")
BUILT_IN_REWARDS = (
    "rouge-1",
    "rouge-2",
    "rouge-l",
    "rouge-rp",
    ADVERSARIAL_REWARD,
    "rouge-stems",
    "length-ratio",
    "grounded",
    *JUDGE_REWARDS,
)
# The keys that can also name a user's code, to which `KEY_args` passes settings.
BUILT_IN = {
    "model.encoder": ("bilstm",),
    "rl.objective": ("policy-gradient",),
    "rl.reward": BUILT_IN_REWARDS,
    "validation.metric": ("rouge1", "rouge2", "rougeL", "rougeLsum", "chrf", "grounded", "entailment", "reward"),
}
ARGUMENT_KEYS = tuple(f"{key}_args" for key in BUILT_IN)
# Each of these is one setting, though its value may be a mapping.
MAPPING_KEYS = ("rl.reward", "from_pairs", *ARGUMENT_KEYS)
# What the RL phase learns, and how its checkpoint is picked.
GOAL_KEYS = ("rl.reward", "rl.objective")
SELECTION_KEYS = ("validation.metric", "validation.start_is_candidate")
TAG_STREAMS = ("pos", "dep")
PHASE_LENGTH_KEYS = ("steps", "epochs", "epochs_for_pairs")
MAX_BEAM_SIZE = 256
MAX_LENGTH = 1_000
_LENGTH_MARGIN = 1.5
_TOKENS_PER_WORD = 3


def room_for(words: int) -> int:
    """The number of tokens needed for this many words, allowing for punctuation and subword pieces."""
    return min(_TOKENS_PER_WORD * words, MAX_LENGTH)


class FrozenDict(dict[str, Any]):
    """Hashable, as a static argument of `jit` must be, and still a dictionary to JSON."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("settings cannot be changed; make new ones with load_config(config, overrides)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
Size = Annotated[int, Field(ge=1, le=16_384)]
Length = Annotated[int, Field(ge=1, le=MAX_LENGTH)]
Epochs = Annotated[float, Field(ge=0, le=100_000)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Arguments = SkipValidation[Mapping[str, Any]]  # pydantic would turn a FrozenDict into a plain one.


# Each validator's error message completes the sentence "KEY must be ...".
def _text_encoding(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, utf-16 or cp1252") from None
    return name


def _model_name(name: str) -> str:
    if not name.strip():
        raise ValueError("a folder, or a name on the Hugging Face hub")
    return name


def _function_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("package.module:name, or a function in Python")
    return name


def _tag_streams(tags: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(tags) & set(TAG_STREAMS)) != len(tags):
        raise ValueError("[], [pos], [dep] or [pos, dep]")
    return tags


def _filter_widths(widths: tuple[int, ...]) -> tuple[int, ...]:
    if not (widths and all(1 <= width <= 99 for width in widths)):
        raise ValueError("a list of widths from 1 to 99")
    return widths


@dataclass(frozen=True)
class DataConfig:
    source_column: str | None = None
    target_column: str | None = None
    encoding: Annotated[str, AfterValidator(_text_encoding)] = "utf-8"
    valid_size: PositiveInt | None = None
    test_size: NonNegativeInt | None = None
    split_seed: Seed = 0
    ldc_source: Literal["sentence", "article"] = "sentence"
    ldc_agencies: tuple[str, ...] = ()
    ldc_filter: bool = True
    mask_digits: bool = False
    tokenized: bool | None = None
    max_source_tokens: Annotated[int, Field(ge=1, le=10_000)] = 100
    max_target_tokens: Length = 30
    vocab_size: Annotated[int, Field(ge=1, le=10_000_000)] = 30_000
    min_count: PositiveInt = 1
    spacy_model: str = "en_core_web_sm"
    word_vectors: str | None = None


@dataclass(frozen=True)
class ModelConfig:
    pretrained: Annotated[str, AfterValidator(_model_name)] | None = None
    frozen_tables: bool = False
    lora_rank: Annotated[int, Field(ge=0, le=1024)] = 0
    embedding_size: Size = 128
    encoder: str = "bilstm"
    encoder_args: Arguments = field(default_factory=FrozenDict)
    encoder_size: Size = 256
    decoder_size: Size = 256
    attention: Literal["bilinear", "additive"] = "bilinear"
    coverage: bool = False
    input_feeding: bool = True
    output: Literal["tied", "linear"] = "tied"
    tags: Annotated[tuple[str, ...], AfterValidator(_tag_streams)] = ()
    tag_embedding_size: Size = 30
    tag_size: Size = 64
    word_counts: bool = False
    word_shortcut: bool = False
    keywords: bool = False
    trail: bool = False
    denoising: bool = False
    members: Annotated[int, Field(ge=1, le=64)] = 1

    @property
    def output_size(self) -> int:
        """The width of the decoder's output vector."""
        return self.embedding_size if self.output == "tied" else self.decoder_size


@dataclass(frozen=True)
class LossConfig:
    average: Literal["token", "headline"] = "token"
    coverage_weight: Weight = 1.0
    keyword_weight: Weight = 0.5
    denoising_weight: Weight = 0.5


@dataclass(frozen=True)
class PhaseConfig:
    """What every phase has. `steps` wins over `epochs` when both are given."""

    steps: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    epochs: Epochs | None = None
    epochs_for_pairs: Annotated[int, Field(ge=1, le=10**12)] | None = None
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Positive = 0.001
    warmup: Fraction = 0.0
    decay: Literal["none", "cosine"] = "none"
    weight_decay: Weight = 0.0
    clip_norm: Positive = 2.0
    validate_every_examples: PositiveInt | None = None
    patience: PositiveInt | None = 5


@dataclass(frozen=True)
class MLConfig(PhaseConfig):
    epochs: Epochs | None = 10.0
    dropout: Fraction = 0.0
    word_dropout: Fraction = 0.0
    label_smoothing: Fraction = 0.0


@dataclass(frozen=True)
class DiscriminatorConfig(PhaseConfig):
    embedding_size: Size = 100
    filters: Size = 512
    filter_widths: Annotated[tuple[int, ...], AfterValidator(_filter_widths)] = (1, 3, 5)
    frozen: bool = False


@dataclass(frozen=True)
class RLConfig(PhaseConfig):
    min_pairs: NonNegativeInt = 0
    objective: str = "policy-gradient"
    objective_args: Arguments = field(default_factory=FrozenDict)
    reward: SkipValidation[str | Mapping[str, float]] = "rouge-l"
    reward_args: Arguments = field(default_factory=FrozenDict)
    hold_length: bool = False
    beta: Annotated[float, Field(ge=0.001, le=10**9)] = 2000.0
    baseline: Literal["greedy", "learned", "leave-one-out"] = "greedy"
    baseline_learning_rate: Positive = 0.001
    samples: Annotated[int, Field(ge=1, le=256)] | None = None
    alpha: Annotated[float, Field(ge=0, le=1)] = 1.0
    alpha_ramp_examples: NonNegativeInt = 0
    kl_weight: Weight = 0.0
    fluency_weight: Weight = 0.0
    entropy_weight: Weight = 0.0

    @property
    def reward_weights(self) -> Mapping[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else self.reward

    def reward_args_of(self, part: str) -> dict[str, Any]:
        """The arguments of one reward: those listed under its name, plus those that all rewards share."""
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
    beam_size: Annotated[int, Field(ge=1, le=MAX_BEAM_SIZE)] | None = None
    mbr_over_beam: bool = False
    judge_weight: Weight = 0.0
    keep_denials: bool = False
    samples: Annotated[int, Field(ge=0, le=256)] = 0
    temperature: Annotated[float, Field(ge=0.001, le=1_000)] = 0.7
    min_length: NonNegativeInt = 0
    max_length: Length = 30
    fit_max_length: bool = False
    min_words: Annotated[int, Field(ge=0, le=MAX_LENGTH)] | None = None
    max_words: Length | None = None
    max_chars: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 0.0
    block_ngrams: Annotated[int, Field(ge=0, le=100)] = 0
    batch_size: Annotated[int, Field(ge=1, le=2**16)] | None = None


@dataclass(frozen=True)
class JudgeConfig:
    model: Annotated[str, AfterValidator(_model_name)] = DEFAULT_JUDGE


@dataclass(frozen=True)
class ValidationConfig:
    metric: str = "rougeL"
    metric_args: Arguments = field(default_factory=FrozenDict)
    examples: PositiveInt = 2000
    greedy: bool = False
    start_is_candidate: bool = False


@dataclass(frozen=True)
class LogConfig:
    every: PositiveInt = 20
    examples: Annotated[int, Field(ge=0, le=100)] = 4
    tensorboard: bool = False
    wandb: bool = False
    callback: Annotated[str, AfterValidator(_function_name)] | None = None
    name: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class CheckpointConfig:
    every_steps: PositiveInt | None = None
    every_seconds: Positive = 300.0


@dataclass(frozen=True)
class Config:
    seed: Seed = 0
    batch_size: Annotated[int, Field(ge=1, le=2**20)] = 32
    micro_batches: PositiveInt = 1
    length_buckets: Annotated[int, Field(ge=1, le=64)] = 4
    precision: Literal["float32", "bfloat16"] = "float32"
    clip_each_member: bool = True
    from_pairs: SkipValidation[Mapping[str, Mapping[str, Any]]] = field(default_factory=FrozenDict)
    corpus_pairs: PositiveInt | None = None
    accept_code: tuple[str, ...] = ()
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    ml: MLConfig = field(default_factory=MLConfig)
    discriminator: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    rl: RLConfig = field(default_factory=RLConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    log: LogConfig = field(default_factory=LogConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    # This is not a setting. It holds the values of `GOAL_KEYS` and `SELECTION_KEYS` that came from a preset or a
    # default. `dataclasses.replace` keeps it, so a value that was changed by hand counts as the user's choice.
    inherited: InitVar[Mapping[str, Any] | None] = None

    def __post_init__(self, inherited: Mapping[str, Any] | None) -> None:
        object.__setattr__(self, "inherited", inherited)

    def chosen_by_user(self) -> set[str]:
        """Those of `GOAL_KEYS` and `SELECTION_KEYS` that no preset or default gave."""
        inherited = vars(self)["inherited"]
        if inherited is None:
            inherited = Config()._values_except(())
        return {key for key, value in self._values_except(()).items() if (key, value) not in inherited.items()}

    def marked_as_loaded(self, chosen_by_user: Collection[str]) -> "Config":
        return replace(self, inherited=self._values_except(chosen_by_user))

    def _values_except(self, keys: Collection[str]) -> dict[str, Any]:
        return {key: attrgetter(key)(self) for key in (*GOAL_KEYS, *SELECTION_KEYS) if key not in keys}

    def with_validation(self, settings: Mapping[str, Any]) -> "Config":
        changes = {key.removeprefix("validation."): value for key, value in settings.items()}
        return replace(self, validation=replace(self.validation, **changes))

    def phase(self, name: str) -> PhaseConfig:
        return getattr(self, name)

    def epochs(self, phase: str) -> float:
        """A phase's length if it has no `steps`. The adversarial reward implies one epoch for the discriminator."""
        epochs = self.phase(phase).epochs
        if epochs is not None:
            return epochs
        return 1.0 if phase == "discriminator" and self.adversarial else 0.0

    def fitted_to(self, long_headline: int | None) -> "Config":
        """If `decode.fit_max_length` is set, shorten `decode.max_length` to suit the corpus's long headlines."""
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

    @property
    def trains_with_judge(self) -> bool:
        """Whether the judge rewards the model or picks its checkpoint."""
        rewards = any(map(self.rl.reward_weights.get, JUDGE_REWARDS)) and self.runs("rl")
        return rewards or self.validation.metric == "entailment"

    @property
    def uses_judge(self) -> bool:
        """Whether the judge trains the model, or chooses among its headlines."""
        return self.trains_with_judge or (self.decode.judge_weight > 0 and self.decode.beam_size != 1)


def _types_by_key(section: Any, prefix: str = "") -> dict[str, Any]:
    types, hints = dict[str, Any](), get_type_hints(section)
    for each in fields(section):
        key, hint = prefix + each.name, hints[each.name]
        types |= _types_by_key(hint, f"{key}.") if is_dataclass(hint) else {key: hint}
    return types


TYPES = _types_by_key(Config)
TEXT_KEYS = tuple(key for key, type_ in TYPES.items() if type_ in (str, str | None, tuple[str, ...]))


def to_dict(config: Config) -> dict[str, Any]:
    """Nested dictionaries and lists, as JSON and YAML would give them back."""
    return json.loads(json.dumps(asdict(config)))


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested sections into dotted keys. Arguments and a sum of rewards each stay one value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) and name not in TYPES else {name: value}
    return flat
