"""Printed headlines follow the capitals of the training headlines."""

import json
import pickle
from dataclasses import replace

import pytest

from jaxsumm.config import Config, DataConfig
from jaxsumm.data.prepare import prepare
from jaxsumm.errors import UserError
from jaxsumm.text.detokenize import detokenize
from jaxsumm.text.tokens import tokenize, tokenize_source
from jaxsumm.text.vocabulary import Vocabulary

CONFIG = Config(data=DataConfig(min_count=1))
SOURCE = "We study how Sparse Parsers and LLMs in Oslo learn grammar via graph-based rules, with small treebanks."
TITLES = [
    "Learning Grammar via Graph-based Rules",
    "Parsers: A Study of Small-Scale Treebanks with Long-Range Rules",
    "Grammar for In-Domain Parsers via Rule-based Study",
    "Treebanks: Sparse Parsers with Large-Scale Rules",
]
SENTENCES = [
    "Learning grammar via graph-based rules",
    "Grammar: a study of sparse parsers in Oslo",
    "Treebanks: learning sparse parsers with rules",
]


@pytest.fixture
def learnt(write_corpus):
    def learn(headlines, source=SOURCE, **splits):
        train = [(f"{source} {number} .", headline) for number, headline in enumerate(headlines)]
        return prepare(write_corpus(train=train, **splits), CONFIG).vocabulary(CONFIG)

    return learn


def printed(vocabulary, headline, text=SOURCE):
    source = tokenize_source(text, CONFIG.data, vocabulary)
    return detokenize([form.lower() for form in tokenize(headline, source.tokenized, 99)], source, vocabulary)


def test_title_case_is_printed_as_the_corpus_writes_it(learnt):
    vocabulary = learnt([*TITLES, *SENTENCES])
    for title in [
        *TITLES,
        "The Rules of Oslo: On Learning Grammar with LLMs",
        "Why Won't Parsers Learn? A Parser's View",
        'Learning "Small" Rules (and Grammar) - A Study',
        "End-to-End Parsers for On-Device Grammar",
    ]:
        assert printed(vocabulary, title) == title


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("We tune LoRA on eBay data, for mRNA.", "eBay Data for mRNA via LoRA"),
        ("It takes $O(n \\log n)$ steps, for any $k$ at all.", "Sorting in $O(n \\log n)$ Steps for Any $k$"),
        ("We use \\emph{very few} rules, and f(x) too.", "Using \\emph{very few} Rules for f(x)"),
        ("See https://example.org/my-rules for more.", "https://example.org/my-rules Has More Rules"),
        ("It costs $5 here and US$6 there.", "Rules Cost $5 Here and US$6 There"),
        ("We give the α helix vitamin A, daily.", "Giving Vitamin A to the α Helix"),
        ("We built a GPT-4-driven parser, The Best.", "A GPT-4-Driven Parser Beats the Best"),
        ("we study how llms in oslo learn grammar.", "How LLMs Learn Grammar in Oslo"),
        ("WE STUDY HOW LLMS IN NORVALE LEARN GRAMMAR.", "How LLMs Learn Grammar in Norvale"),
    ],
)
def test_title_case_leaves_names_latex_and_links_alone(learnt, text, title):
    assert printed(learnt(TITLES), title, text) == title


def test_a_corpus_may_keep_words_small_after_a_hyphen_or_a_colon(learnt):
    vocabulary = learnt(["Parsers: a Small-scale Study", "Grammar: a Long-range Study", "Rules: Learning Grammar"])
    for title in "Treebanks: a Graph-driven Study", "Treebanks: Small Rules":
        assert printed(vocabulary, title) == title


def test_sentence_case_keeps_the_capitals_of_its_source_though_the_corpus_mostly_drops_them(learnt):
    vocabulary, headline = learnt([*SENTENCES, *TITLES[:2]]), "Rules: learning Sparse Parsers with LLMs in Oslo"
    assert printed(vocabulary, headline) == headline
    assert printed(vocabulary, headline, SOURCE.lower()) == headline.lower()
    vocabulary = learnt([sentence.replace(": a", ": A").replace(": l", ": L") for sentence in SENTENCES])
    assert printed(vocabulary, headline) == headline.replace(": l", ": L")


def test_headlines_full_of_names_are_no_title_case(learnt):
    vocabulary = learnt(["Maria Lindqvist meets Henrik Sandberg"] * 3, "So Maria Lindqvist met Henrik Sandberg.")
    assert printed(vocabulary, "Parsers learn grammar") == "Parsers learn grammar"


def test_a_corpus_in_one_case_has_no_habits_and_held_out_headlines_teach_none(learnt):
    held_out = [(f"Rules {number}.", title) for number, title in enumerate(TITLES * 3)]
    vocabulary = learnt([title.upper() for title in TITLES], valid=held_out)
    assert printed(vocabulary, TITLES[3]) == "Treebanks: Sparse Parsers with large-scale rules"
    vocabulary = learnt(["parsers : a study"], "parsers , we find , learn rules")
    assert printed(vocabulary, "rules : a study", "parsers , we find , learn .") == "rules : a study"


def test_a_source_in_capitals_does_not_pass_them_on(learnt):
    vocabulary, text = learnt(["RULES FALL"]), "OXEN WERE AUCTIONED BY KPX IN LINDHOLM, PARSERS AND GRAPHS SAID."
    headline = "Graphs auctioned by KPX in Lindholm"
    assert printed(vocabulary, headline, text) == headline
    assert printed(replace(vocabulary, capitals=None), "rules in lindholm", text) == "Rules in LINDHOLM"


def test_capitals_are_kept_with_a_run_and_learnt_anew_from_the_next_corpus(learnt, write_corpus):
    vocabulary = learnt(TITLES)
    assert Vocabulary.from_json(vocabulary.to_json()) == pickle.loads(pickle.dumps(vocabulary)) == vocabulary
    assert not prepare(write_corpus("news"), CONFIG).vocabulary(CONFIG, base=vocabulary).in_title_case
    with pytest.raises(UserError, match="damaged"):
        Vocabulary.from_json(json.dumps(json.loads(vocabulary.to_json()) | {"capitals": {"raised": 1}}))
