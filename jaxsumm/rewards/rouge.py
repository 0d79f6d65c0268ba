"""ROUGE and repetition on rows of token ids, for a whole batch at once.

A row's tokens are those before its first EOS; with no EOS, the row less its trailing PADs. PAD, UNK and BOS among
them count in its length and match nothing, not even each other. Scores are F1, from 0 to 1, and equal rouge-score's
with a whitespace tokenizer and no stemming.

The arithmetic runs on arrays of positions by pairs, so that each NumPy call sweeps the long, contiguous axis.
"""

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxsumm.interfaces import PAD
from jaxsumm.text.vocabulary import EOS

# These fill the positions where a row has no word. The two sides differ, so that blanks never match.
_OUTPUT_BLANK, _REFERENCE_BLANK = -1, -2
# A uint32 holds one bit for each of this many positions, and the carry.
_BLOCK = 31
_ONES = np.uint32(2**_BLOCK - 1)


def lengths(ids: Int[np.ndarray, "pairs width"]) -> Int[np.ndarray, " pairs"]:
    """The number of tokens in each row, without its EOS."""
    pairs, width = ids.shape
    if width == 0:
        return np.zeros(pairs, np.intp)
    ends = ids == EOS
    counts = ends.argmax(axis=1)
    unfinished = ~ends[np.arange(pairs), counts]
    counts[unfinished] = ((ids[unfinished] != PAD) * np.arange(1, width + 1)).max(axis=1)
    return counts


def rouge_n(
    outputs: Int[np.ndarray, "pairs output"], references: Int[np.ndarray, "pairs reference"], n: int
) -> Float[np.ndarray, " pairs"]:
    """F1 of shared n-grams. One that the reference has k times matches its first k uses in the output."""
    output_lengths, reference_lengths = lengths(outputs), lengths(references)
    grams = _ngrams(_words(outputs, output_lengths, _OUTPUT_BLANK), n)
    reference_grams = _ngrams(_words(references, reference_lengths, _REFERENCE_BLANK), n)
    matches_left = np.zeros(grams.shape[1:], np.int32)
    for position in range(reference_grams.shape[1]):
        matches_left += (grams == reference_grams[:, position, None]).all(axis=0)
    for distance in range(1, grams.shape[1]):
        matches_left[distance:] -= (grams[:, distance:] == grams[:, :-distance]).all(axis=0)
    return _f1((matches_left > 0).sum(axis=0), output_lengths - n + 1, reference_lengths - n + 1)


def rouge_l(
    outputs: Int[np.ndarray, "pairs output"], references: Int[np.ndarray, "pairs reference"]
) -> Float[np.ndarray, " pairs"]:
    """F1 of the longest common subsequence."""
    output_lengths, reference_lengths = lengths(outputs), lengths(references)
    common = _longest_common_subsequence(
        _words(outputs, output_lengths, _OUTPUT_BLANK), _words(references, reference_lengths, _REFERENCE_BLANK)
    )
    return _f1(common, output_lengths, reference_lengths)


def repetition_rate(outputs: Int[np.ndarray, "pairs width"]) -> Float[np.ndarray, " pairs"]:
    """Xu's eq. 11: 1 - distinct tokens / tokens. An empty row has 0."""
    counts = lengths(outputs)
    words = np.sort(np.where(np.arange(outputs.shape[1]) < counts[:, None], outputs, PAD), axis=1)
    repeats = (words[:, 1:] == words[:, :-1]) & (words[:, 1:] > EOS)
    return repeats.sum(axis=1) / np.maximum(counts, 1)


def consensus_scores(samples: Int[np.ndarray, "batch samples width"]) -> Float[np.ndarray, "batch samples"]:
    """For minimum Bayes risk decoding: each sample's mean ROUGE-RP against the others of its row, or 0 if alone."""
    batch, count, width = samples.shape
    # ROUGE-L F1 is symmetric, so each pair is scored once.
    first, second = np.triu_indices(count, k=1)
    pairs = (batch * len(first), width)
    scores = rouge_l(samples[:, first].reshape(pairs), samples[:, second].reshape(pairs))
    agreement = np.zeros((batch, count, count))
    agreement[:, first, second] = agreement[:, second, first] = scores.reshape(batch, len(first))
    repetition = repetition_rate(samples.reshape(batch * count, width)).reshape(batch, count)
    return (1 - repetition) * agreement.sum(axis=2) / max(count - 1, 1)


def _words(
    ids: Int[np.ndarray, "pairs width"], counts: Int[np.ndarray, " pairs"], blank: int
) -> Int[np.ndarray, "longest pairs"]:
    """Transpose, cut to the longest row, and blank out all that cannot match."""
    words = ids[:, : counts.max(initial=0)].T.astype(np.int32, order="C")
    np.putmask(words, (words <= EOS) | (np.arange(len(words))[:, None] >= counts), blank)
    return words


def _ngrams(words: Int[np.ndarray, "longest pairs"], n: int) -> Int[np.ndarray, "n starts pairs"]:
    starts = max(len(words) - n + 1, 0)
    return np.stack([words[offset : offset + starts] for offset in range(n)])


def _longest_common_subsequence(
    first: Int[np.ndarray, "first pairs"], second: Int[np.ndarray, "second pairs"]
) -> Int[np.ndarray, " pairs"]:
    """The bit-parallel algorithm of Crochemore et al. (2001).

    Along a row of the usual table the value rises by 0 or 1, so a row is a bit vector, with a 0 for each rise, and
    one addition gives the next row. A longer row is cut into blocks, each of which hands its carries to the next.
    """
    shorter, longer = sorted((first, second), key=len)
    common = np.zeros(first.shape[1], np.intp)
    carries = np.zeros(shorter.shape, np.uint32)
    for start in range(0, len(longer), _BLOCK):
        row = np.full(len(common), _ONES)
        for matches, carry in zip(_match_bits(shorter, longer[start : start + _BLOCK]), carries, strict=True):
            matched = row & matches
            total = row + matched + carry
            np.right_shift(total, _BLOCK, out=carry)
            row = (total & _ONES) | (row - matched)
        common += _BLOCK - np.bitwise_count(row)
    return common


def _match_bits(
    words: Int[np.ndarray, "words pairs"], block: Int[np.ndarray, "block pairs"]
) -> UInt32[np.ndarray, "words pairs"]:
    """For each word, bit j says whether position j of the block holds it."""
    bits = np.zeros(words.shape, np.uint32)
    for position in block[::-1]:
        bits += bits
        bits += words == position
    return bits


def _f1(
    shared: Int[np.ndarray, " pairs"], outputs: Int[np.ndarray, " pairs"], references: Int[np.ndarray, " pairs"]
) -> Float[np.ndarray, " pairs"]:
    """2PR / (P + R), with P = shared / outputs and R = shared / references; 0 when nothing is shared."""
    return 2 * shared / np.maximum(outputs + references, 1)
