"""Hold outputs to `decode.max_words` and `decode.max_chars` as they are printed, on the host.

The search can only estimate a printed length, because spacing depends on a token's neighbours and on the source.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.decoding.search import draws_samples
from jaxsumm.interfaces import PAD, Source, Tokenizer, padded
from jaxsumm.text.tokens import UNSPACED_CHARACTER


def fits(headline: str, config: DecodeConfig) -> bool:
    return len(headline) <= (config.max_chars or np.inf) and len(headline.split()) <= (config.max_words or np.inf)


def within_limits(
    found: Hypotheses, sources: Sequence[Source], tokenizer: Tokenizer, config: DecodeConfig
) -> Hypotheses:
    """Cut each output that is too long. In a beam, cut outputs then go last, and repeats leave their slots empty."""
    tokens, log_probs, is_cut = (np.array(part[: len(sources)]) for part in map(np.asarray, found))
    for index, source in enumerate(sources):
        headlines = tokenizer.texts(tokens[index], [source] * tokens.shape[1])
        for rank, headline in enumerate(headlines):
            if not fits(headline, config):
                tokens[index, rank], headlines[rank] = _cut(tokens[index, rank], source, tokenizer, config)
                is_cut[index, rank] = True
        if draws_samples(config):
            continue
        best_ranks: dict[str, int] = {}
        for rank in np.argsort(is_cut[index], kind="stable"):
            if tokens[index, rank, 0] != PAD:
                best_ranks.setdefault(headlines[rank], rank)
        kept = list(best_ranks.values())
        for part, empty in (tokens, PAD), (log_probs, -np.inf), (is_cut, False):
            part[index, : len(kept)], part[index, len(kept) :] = part[index, kept], empty
    return Hypotheses(tokens, log_probs, is_cut)  # type: ignore[arg-type]


def _cut(
    ids: Int[np.ndarray, " time"], source: Source, tokenizer: Tokenizer, config: DecodeConfig
) -> tuple[Int[np.ndarray, " time"], str]:
    """The ids and the text of the longest run of whole words from the start that fits. It may be empty."""
    end = tokenizer.special.end
    prefixes = padded([[*ids[:count], end] for count in range(ids.tolist().index(end) + 1)], width=len(ids))
    texts = tokenizer.texts(prefixes, [source] * len(prefixes))
    # A script without spaces, such as Chinese, may be cut after any character.
    words = [len(UNSPACED_CHARACTER.sub(r" \1 ", text).split()) for text in texts]
    before_a_word = [count for count in range(len(texts) - 1) if words[count + 1] > words[count]]
    longest = max((count for count in before_a_word if fits(texts[count], config)), default=0)
    return prefixes[longest], texts[longest]
