"""The five interfaces, and what passes between them. Training, decoding, studies and the report know only these."""

from jaxsumm.interfaces.generator import BLOCK, Generator, Params, Scored
from jaxsumm.interfaces.metric import Metric
from jaxsumm.interfaces.objective import Headlines, Needs, Objective, ObjectiveBatch, Term, Terms
from jaxsumm.interfaces.reward import Reward, RewardBatch
from jaxsumm.interfaces.tokenizer import (
    CONTINUES_WORD,
    JOINS_WORDS,
    PAD,
    SPECIAL_COUNT,
    STARTS_WORD,
    Batch,
    Source,
    SpecialIds,
    Tokenizer,
    padded,
)

__all__ = [
    "BLOCK",
    "CONTINUES_WORD",
    "JOINS_WORDS",
    "PAD",
    "SPECIAL_COUNT",
    "STARTS_WORD",
    "Batch",
    "Generator",
    "Headlines",
    "Metric",
    "Needs",
    "Objective",
    "ObjectiveBatch",
    "Params",
    "Reward",
    "RewardBatch",
    "Scored",
    "Source",
    "SpecialIds",
    "Term",
    "Terms",
    "Tokenizer",
    "padded",
]
