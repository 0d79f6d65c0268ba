from types import SimpleNamespace

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from jaxsumm.interfaces import PAD
from jaxsumm.rewards.rouge import consensus_scores, lengths, repetition_rate, rouge_l, rouge_n
from jaxsumm.text.vocabulary import BOS, EOS, UNK

SCORER = RougeScorer(["rouge1", "rouge2", "rouge3", "rougeL"], tokenizer=SimpleNamespace(tokenize=str.split))


def random_rows(rng, count, width, words):
    """Rows of every length, with special ids among their words and anything after their EOS."""
    ids = np.array([PAD, UNK, BOS, *range(4, 3 + words), 70_000])
    weights = np.array([0.1] * 3 + [1] * words)
    rows = rng.choice(ids, (count, width), p=weights / weights.sum()).astype(np.int32)
    for row in rows:
        end = rng.integers(width + 1)
        if rng.random() < 0.3:
            row[end:] = PAD
        else:
            row[end : end + 1] = row[end + 3 : end + 4] = EOS
    return rows


def tokens(row, side):
    """The row as words. Each special id becomes a word that stands nowhere else."""
    row = list(row)
    if EOS in row:
        row = row[: row.index(EOS)]
    else:
        while row and row[-1] == PAD:
            row.pop()
    return [str(token) if token > EOS else f"{side}{position}" for position, token in enumerate(row)]


def rouge_score(output, reference):
    return SCORER.score(" ".join(tokens(reference, "reference")), " ".join(tokens(output, "output")))


def repeated_share(row):
    words = tokens(row, "output")
    return 1 - len(set(words)) / len(words) if words else 0


def test_a_row_ends_at_its_first_eos_or_its_trailing_padding():
    rows = [
        [5, EOS, 6, EOS],
        [EOS, 5, 6, 7],
        [5, 6, 7, 8],
        [5, PAD, 6, PAD],
        [PAD, UNK, BOS, EOS],
        [5, PAD, EOS, PAD],
        [PAD, PAD, PAD, PAD],
    ]
    assert lengths(np.array(rows)).tolist() == [1, 0, 4, 3, 3, 2, 0]


@pytest.mark.parametrize("words", [2, 12])
@pytest.mark.parametrize(
    ("count", "output_width", "reference_width"),
    [(20, 0, 4), (20, 1, 1), (200, 6, 9), (60, 31, 31), (30, 33, 5), (20, 65, 63), (12, 70, 140)],
)
def test_rouge_on_ids_equals_rouge_score(count, output_width, reference_width, words):
    rng = np.random.default_rng(output_width)
    outputs, references = random_rows(rng, count, output_width, words), random_rows(rng, count, reference_width, words)
    expected = [rouge_score(output, reference) for output, reference in zip(outputs, references, strict=True)]
    ours = {f"rouge{n}": rouge_n(outputs, references, n) for n in (1, 2, 3)} | {"rougeL": rouge_l(outputs, references)}
    for name, values in ours.items():
        assert values == pytest.approx([scores[name].fmeasure for scores in expected], abs=1e-12), name


@pytest.mark.parametrize("width", [30, 31, 32, 62, 63, 64, 65, 200])
def test_one_shared_word_counts_once_wherever_it_stands_in_a_long_row(width):
    references = np.where(np.eye(width, dtype=bool), 4, 5)
    assert rouge_l(np.full((width, width), 4), references) == pytest.approx(1 / width)
    assert rouge_l(references, references) == pytest.approx(1)


def test_special_ids_count_in_length_and_match_nothing():
    row = np.array([[4, UNK, UNK, PAD, BOS, EOS]])
    assert rouge_l(row, row) == pytest.approx(1 / 5)
    assert rouge_n(row, row, 1) == pytest.approx(1 / 5)
    assert rouge_n(row, row, 2) == 0
    assert repetition_rate(row) == 0


def test_repetition_is_the_share_of_tokens_seen_before():
    rows = random_rows(np.random.default_rng(0), 200, 12, 6)
    assert repetition_rate(rows) == pytest.approx([repeated_share(row) for row in rows])


def test_a_batch_of_no_rows_has_no_scores():
    rows = np.zeros((0, 5), np.int32)
    assert rouge_l(rows, rows).shape == rouge_n(rows, rows, 2).shape == repetition_rate(rows).shape == (0,)


def test_scoring_leaves_the_ids_as_they_were():
    rows = np.array([[4, UNK, EOS, 5]], np.int32)
    rouge_l(rows, rows), rouge_n(rows, rows, 1), repetition_rate(rows)
    assert rows.tolist() == [[4, UNK, EOS, 5]]


def test_consensus_is_the_mean_rouge_rp_against_the_other_samples():
    samples = random_rows(np.random.default_rng(1), 15, 8, 4).reshape(3, 5, 8)
    expected = [
        [
            (1 - repeated_share(sample))
            * np.mean([rouge_score(sample, other)["rougeL"].fmeasure for other in np.delete(row, index, axis=0)])
            for index, sample in enumerate(row)
        ]
        for row in samples
    ]
    np.testing.assert_allclose(consensus_scores(samples), expected, atol=1e-12)


def test_consensus_is_bit_for_bit_the_same_in_any_batch():
    samples = random_rows(np.random.default_rng(2), 4 * 32, 12, 6).reshape(4, 32, 12)
    np.testing.assert_array_equal(consensus_scores(samples)[2], consensus_scores(samples[2:3])[0])


def test_a_lone_sample_has_no_consensus():
    assert consensus_scores(np.array([[[4, 5, EOS]]])).tolist() == [[0]]
