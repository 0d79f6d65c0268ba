import json
import random
import sys

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

from jaxsumm import compare
from jaxsumm.errors import UserError
from jaxsumm.scores import MAX_WORDS, ROUGE_NAMES, load_metric, metric_name, repetition_ratio, score, score_each, words
from tests.support.command import jaxsumm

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
        | {"length": 4, "reference_length": 5}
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
    scores = score(["", "..."], ["oil up", ""], recall_bytes=75)
    assert (scores.pop("reference_length"), set(scores.values())) == (1, {0})


def test_length_is_in_words_and_several_references_count_as_their_mean():
    scores = score(["Oil up, again", "<b>Port</b>"], [["a b", "a b c d e"], "a b"])
    assert (scores["length"], scores["reference_length"]) == (2, (3.5 + 2) / 2)


def test_a_users_metric_named_length_takes_the_place_of_both_lengths():
    def length(outputs, references, sources):
        return list(map(len, outputs))

    scores = score(["Oil up"], ["Oil rises"], metrics=[length])
    assert scores["length"] == 6
    assert "reference_length" not in scores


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
        ({"bank": "cuts"}, ["a"], "not a dict"),
        (["a", None], ["a", "b"], "example 2 has None"),
        (["a"], [float("nan")], "example 1 has nan"),
        ([["bank", "cuts"]], ["bank cuts"], "example 1 has"),
    ],
)
def test_what_is_not_a_list_of_texts_is_refused_and_never_scored_letter_by_letter(outputs, references, message):
    with pytest.raises(UserError, match=message):
        score(outputs, references)


@pytest.mark.parametrize(
    ("outputs", "references"),
    [
        (["Port strike ends"], [["Port", "strike", "ends"]]),
        (["U.S. mills close", "Quits"], [("U.S.", "mills", "close", "."), ["Quits"]]),
        (["Oil falls", "New York votes"], ["Oil falls", ["New York", "votes", "today"]]),
        (["油价上涨"], [["油价", "上涨"]]),
    ],
)
def test_references_that_are_lists_of_words_are_refused(outputs, references):
    with pytest.raises(UserError, match="look like lists of words"):
        score(outputs, references)
    with pytest.raises(UserError, match="look like lists of words"):
        compare(outputs, outputs, references)


@pytest.mark.parametrize(
    ("output", "references"),
    [("Oil falls", ["Slump", "Oil falls"]), ("Slump", ["Slump", "Fall"]), ("油价上涨", ["油价上涨", "油价今天上涨"])],
)
def test_short_alternative_references_are_scored(output, references):
    assert score([output], [references])["rougeL"] == 100


def test_rouge_l_and_lsum_equal_rouge_scores_own_on_texts_of_several_sentences():
    rng = random.Random(0)

    def text():
        return "\n".join(" ".join(rng.choices("abcde", k=rng.randint(1, 12))) for _ in range(rng.randint(1, 4)))

    outputs, references = [text() for _ in range(300)], [text() for _ in range(300)]
    each = score_each(outputs, references)
    for name in "rougeL", "rougeLsum":
        expected = map(RougeScorer([name]).score, references, outputs)
        assert each[name].tolist() == [100 * one[name].fmeasure for one in expected]


@pytest.mark.parametrize(
    "form", ["{}<q>{}", "<t> {} </t> <t> {} </t>", "<s>{}</s><s>{}</s>", "{}<n>{}", "<p>{}</p><p>{}</p>", "{}\n{}"]
)
def test_sentence_marks_are_no_words_and_bring_rouge_lsum(form):
    first, second = "oil price falls", "port strike ends"
    assert score([form.format(first, second)], [form.format(second, first)]) == pytest.approx(
        {"rouge1": 100, "rouge2": 80, "rougeL": 50, "rougeLsum": 100, "repetition_rate": 0}
        | {"length": 6, "reference_length": 6}
    )
    assert score([form.format("a", "b")], [form.format("c", "d")])["rouge1"] == 0


def test_without_marks_punctuation_ends_a_sentence_but_not_after_an_abbreviation():
    assert score(["Oil falls. Strike ends."], ["Strike ends. Oil falls."])["rougeLsum"] == 100
    assert score(["oil falls . strike ends ."], ["strike ends<q>oil falls"])["rougeLsum"] == 100
    assert "rougeLsum" not in score(["Mr. Li quits"], ["Mr. Li quits U.S. Steel Corp. Board."])


@pytest.mark.parametrize(
    ("output", "reference", "shared", "total"),
    [("油价今天上涨", "油价上涨", 4, 10), ("ราคาลงมาก", "ราคาลง", 6, 15), ("IBMが3月に", "IBM 3月", 3, 8)],
)
def test_scripts_without_spaces_score_by_character(output, reference, shared, total):
    assert score([output], [reference])["rouge1"] == pytest.approx(200 * shared / total)


def test_markup_and_curly_quotes_change_no_score():
    options = {"recall_bytes": 20, "metrics": ["chrf"]}
    marked = score(["<b>Li’s</b> R&amp;D unit &#8220;closes&#8221;"], ["<h1>Li&apos;s R&D unit shuts</h1>"], **options)
    assert marked == score(['Li\'s R&D unit "closes"'], ["Li's R&D unit shuts"], **options)


def test_a_long_line_is_scored_up_to_the_limit_and_refused_past_it():
    line = " ".join(f"w{number % 50}" for number in range(MAX_WORDS))
    assert score([line], [line[: len(line) // 2]])["rougeL"] == pytest.approx(200 / 3)
    for text in f"{line} more", "a<q>" * 501:
        with pytest.raises(UserError, match="example 2 is too long to score"):
            score(["a", "a"], ["a", text])


def test_chrf_is_sacrebleus_and_ignores_case_only_against_capitals():
    outputs, references = (
        ["Oil prices fall", "Port strike ends"],
        [["oil price falls", "Oil is Down"], "PORT STRIKE ENDS"],
    )
    expected = [sacrebleu.sentence_chrf(outputs[0], references[0]).score, 100]
    assert score_each(outputs, references, metrics=["chrf"])["chrf"] == pytest.approx(expected)


def test_chrf_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu.metrics", None)
    with pytest.raises(UserError, match="pip install sacrebleu"):
        score(["a"], ["a"], metrics=["chrf"])


def compression(outputs, references, sources, scale=1):
    return [scale * len(output) / len(source) for output, source in zip(outputs, sources, strict=True)]


def test_a_users_metric_gets_clean_lists_of_its_own_and_is_keyed_by_its_name():
    def greedy(outputs, references, sources):
        assert (outputs, references, sources) == (["a", "b"], [["a"], ["c", "d"]], ["a&b!", "ab"])
        return [len(references.pop()), len(outputs.pop())]

    scores = score(["<b>a</b>", "b"], ["a", ("c", "d")], metrics=[greedy, compression], sources=["a&amp;b!", "ab"])
    assert (scores["greedy"], scores["compression"], scores["rouge1"]) == (1.5, (1 / 4 + 1 / 2) / 2, 50)
    assert [metric_name(spec) for spec in (greedy, "absent.lab:brief", "chrf")] == ["greedy", "brief", "chrf"]


def test_a_metric_can_have_settings():
    metric = load_metric(compression, {"scale": 10}, "validation.metric")
    assert score(["a"], ["a"], metrics=[metric], sources=["ab"])[metric_name(metric)] == 5


def step(outputs, references, sources):
    return [0]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["bleu"], "chrf or module:function, not 'bleu'"),
        (["absent_lab:brief"], "cannot import absent_lab"),
        ([lambda *_: 0.5], "one number for each of the 1 outputs"),
        ([lambda *_: ["good"]], "list or array of numbers"),
        ([lambda *_: [float("nan")]], "returned nan for the output 'a'"),
        ([lambda *_: 1 / 0], r"ZeroDivisionError.*test_scores\.py"),
        ([lambda *_: [1], lambda *_: [2]], "two metrics are named"),
        ([step], "have a 'step' already"),
    ],
)
def test_a_faulty_metric_gets_one_message(metrics, message):
    with pytest.raises(UserError, match=message):
        score(["a"], ["a"], metrics=metrics)


def test_the_command_takes_several_metrics_and_the_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {
        "out.txt": "oil up\n\nport shut\n",
        "sources.txt": "abc\nskipped\nabcde\n",
        "scoring_lab.py": "def size(outputs, references, sources):\n    return [len(text) for text in sources]\n",
    }.items():
        (tmp_path / name).write_text(text)
    options = "--metric chrf --metric scoring_lab:size --metric rougeLsum --sources sources.txt --json"
    scores = json.loads(jaxsumm("score", "out.txt", "out.txt", *options.split()))
    assert (scores["chrf"], scores["size"], scores["rougeLsum"]) == (100, 4, 100)


@pytest.mark.parametrize(("output", "reference"), [("ithalat azaldı", "İTHALAT AZALDI"), ("ışık yandı", "Işık yandı")])
def test_the_case_of_a_turkish_i_does_not_count(output, reference):
    assert score([output], [reference])["rouge1"] == pytest.approx(100)
