import random

import pytest
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

from jaxsumm.errors import UserError
from jaxsumm.scores import ROUGE_NAMES, repetition_ratio, score, score_each, words

VOCABULARY = "Bank banks banking rates rated was has U.S. it's 1,200.5 ##.# co-op a_b <unk> UNK , flies dying".split()  # noqa: SIM905


def test_scores_equal_rouge_scores_own_with_stemming_on_ascii():
    rng = random.Random(0)

    def sentence():
        return " ".join(rng.choices(VOCABULARY, k=rng.randrange(10)))

    outputs = [sentence() for _ in range(150)]
    references = [[sentence() for _ in range(rng.randint(1, 3))] for _ in outputs]
    scorer = RougeScorer(ROUGE_NAMES, use_stemmer=True)
    each, means = score_each(outputs, references), score(outputs, references)
    for name in ROUGE_NAMES:
        expected = [
            100 * max(scorer.score(target, output)[name].fmeasure for target in targets)
            for output, targets in zip(outputs, references, strict=True)
        ]
        assert each[name] == pytest.approx(expected)
        assert means[name] == pytest.approx(sum(expected) / len(expected))


def test_scores_worked_out_on_paper():
    # Of 4 and 5 stems, 3 are shared and 2 of those in order; of 3 and 4 bigrams, 1.
    assert score(["Rates rise, bank says"], ["Bank lets rate rises stand"]) == pytest.approx(
        {"rouge1": 200 * 3 / 9, "rouge2": 200 * 1 / 7, "rougeL": 200 * 2 / 9, "repetition_rate": 0}
    )


def test_words_are_rouge_scores_tokens_on_any_ascii():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(chr(rng.randrange(128)) for _ in range(40))
        assert words(text) == DefaultTokenizer().tokenize(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Банк снизил ставку!", ["банк", "снизил", "ставку"]),
        ("हिन्दी समाचार।", ["हिन्दी", "समाचार"]),
        ("Cafe\u0301 CAFÉ", ["café", "café"]),
        ("Straße STRASSE", ["strasse", "strasse"]),
        ("“Oil”\u00a0up—5€ ❤\ufe0f", ["oil", "up", "5"]),
        ("a <unk> b<unk>c UNK", ["a", "unk", "b", "unk", "c", "unk"]),
    ],
)
def test_words_keep_every_script(text, expected):
    assert words(text) == expected


def test_other_scripts_are_scored():
    assert score_each(["Банк снизил ставку"] * 2, ["банк снизил ставку", "банк поднял ставку"])[
        "rougeL"
    ] == pytest.approx([100, 200 / 3])


def test_a_literal_unk_is_one_token_like_any_other():
    assert score(["oil <unk> up"], ["oil <unk> down"]) == score(["oil price up"], ["oil price down"])


def test_empty_outputs_score_zero():
    assert set(score(["", "..."], ["oil up", ""], recall_bytes=75).values()) == {0}


def test_the_repetition_rate_is_pooled_over_unstemmed_tokens():
    assert score(["Oil oil", "bank banks a b c d"], ["x", "y"])["repetition_rate"] == pytest.approx(100 / 8)


def test_the_repetition_ratio_is_a_mean_over_sentences():
    assert repetition_ratio(["a a a", "a b"], ["a b", "c c"]) == pytest.approx((3 / 1 + 1 / 2) / 2)
    assert repetition_ratio(["a a"], [["a b", "c c"]]) == pytest.approx((2 / 1 + 2 / 2) / 2)


def test_recall_is_pooled_over_references():
    scores = score(["a b c"], [["a b", "c x a y b z"]], recall_bytes=75)
    assert scores["rouge1_recall"] == pytest.approx(100 * (2 + 3) / (2 + 6))
    assert scores["rouge2_recall"] == pytest.approx(100 * (1 + 0) / (1 + 5))
    assert scores["rougeL_recall"] == pytest.approx(100 * (2 + 2) / (2 + 6))


def test_the_byte_limit_cuts_both_sides_for_recall_and_neither_for_f1():
    scores = score(["a b c d"], ["d a x b"], recall_bytes=5)
    assert scores["rouge1_recall"] == pytest.approx(100 / 3)
    assert scores["rouge1"] == pytest.approx(75)


def test_the_limit_counts_bytes_and_may_fall_inside_a_character():
    assert score(["é ü"], ["ü x"], recall_bytes=4)["rouge1_recall"] == 0
    assert score(["é ü"], ["ü x"], recall_bytes=5)["rouge1_recall"] == 50


@pytest.mark.parametrize("function", [score, score_each, repetition_ratio])
@pytest.mark.parametrize(
    ("outputs", "references", "complaint"),
    [
        (["a", "b"], ["a"], "2 outputs against references for 1"),
        ([], [], "no examples"),
        (["a", "b"], ["a", []], "example 2 has no reference"),
    ],
)
def test_outputs_and_references_must_pair_up(function, outputs, references, complaint):
    with pytest.raises(UserError, match=complaint):
        function(outputs, references)


@pytest.mark.parametrize(
    ("outputs", "references", "message"),
    [
        ("bank cuts rate", "bank cuts rats", "not one string"),
        (["a", "b"], "ab", "not one string"),
        (["a", None], ["a", "b"], "example 2 has None"),
        (["a"], [float("nan")], "example 1 has nan"),
        ([["bank", "cuts"]], ["bank cuts"], "example 1 has"),
    ],
)
def test_what_is_not_a_list_of_texts_is_refused_and_never_scored_letter_by_letter(outputs, references, message):
    with pytest.raises(UserError, match=message):
        score(outputs, references)
