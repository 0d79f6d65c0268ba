"""Whether a headline's numbers and names are in its source."""

import pytest

from jaxsumm import UserError, score
from jaxsumm.text.grounding import is_grounded

BAKERY = (
    "Norvik Foods said in February that it will open two bakeries in Japan and the United States, with 1,200 staff."
)
PAPER = "We present TinyParse, a parser that distils large language models into a network with 7 billion weights."


@pytest.mark.parametrize(
    ("written", "in_the_source", "expected"),
    [
        ("1200", "1,200", True),
        ("5.0", "5", True),
        ("two", "2", True),
        ("25", "Twenty-five", True),
        ("3rd", "third", True),
        ("$1.2m", "1,200,000 dollars", True),
        ("5 mln", "5 to 6 million", True),
        ("٤٢", "42", True),
        ("5 million", "5 billion", False),
        ("200", "1,200", False),
        ("2", "2.5", False),
        ("3.5", "3.47", False),
        ("three", "2", False),
        ("10", "often", False),
    ],
)
def test_numbers_are_compared_by_value(written, in_the_source, expected):
    assert is_grounded(f"mill sells {written} sacks", f"The mill sold {in_the_source} sacks.") is expected


@pytest.mark.parametrize(
    ("headline", "source", "expected"),
    [
        ("Norvik plans Japanese and U.S. bakeries from Feb", BAKERY, True),
        ("Bakers wanted: Why Norvik's hiring", BAKERY, True),
        ("Norvik to buy Halden Mills", BAKERY, False),
        ("Halden plans bakeries", BAKERY, False),
        ("Norvik expands in Jamaica", BAKERY, False),
        ("Norvik plans bakeries", BAKERY.upper(), True),
        ("Efficient Parsing with Distilled LLMs: A 7B Study", PAPER, True),
        ("TinyParse: Cheap Few-shot Syntax using Small Distilled Networks", PAPER, True),
        ("FastTree: Efficient Parsing for Everyone", PAPER, False),
        ("NORVIK EXPANDS, HIRES 1200", BAKERY, True),
        ("NORVIK EXPANDS AGAIN, HIRING 1,200 vs FEWER BEFORE", BAKERY, True),
        ("Norvik hires Andy", BAKERY, False),
        ("NORVIK EXPANDS, HIRES 1300", BAKERY, False),
        ("norvik hires 1,200 -lrb- update -rrb-", BAKERY.lower(), True),
        ("norvik opens three shops", BAKERY.lower(), False),
        ("", BAKERY, True),
    ],
)
def test_a_name_is_a_word_whose_capitals_the_style_does_not_explain(headline, source, expected):
    assert is_grounded(headline, source) is expected


def test_the_metric_is_the_percentage_of_grounded_headlines_and_needs_sources():
    outputs, references = ["Mill hires 40", "Mill hires 50"], ["Mill grows"] * 2
    assert score(outputs, references, metrics=["grounded"], sources=["The mill hired forty."] * 2)["grounded"] == 50
    with pytest.raises(UserError, match="there are no sources"):
        score(outputs, references, metrics=["grounded"])
