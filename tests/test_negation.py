import random
from dataclasses import replace

import pytest

from jaxsumm import load, load_config, prepare
from jaxsumm.run.folder import Run
from jaxsumm.text.negation import drops_negations, has_lost, main_negation, restored_headlines
from jaxsumm.text.tokens import tokenize
from jaxsumm.text.vocabulary import Vocabulary
from tests.support.command import attempt

# A source, a headline that has lost its negation, and the headline that replaces it.
LOST = [
    ("Norvale said it has no plans to merge.", "Norvale to merge", "Norvale has no plans to merge"),
    ("Norvale won't pay a dividend, its chairman said.", "Norvale sets dividend", "Norvale won't pay a dividend"),
    ("Envoys failed to agree on quotas, Peru said.", "Envoys agree quotas", "Envoys failed to agree on quotas"),
    ("Although sales rose, Norvale cannot pay its debts.", "Norvale to pay debts", "Norvale cannot pay its debts"),
    ("Norvale, which owns Ostrand, is unlikely to bid.", "Norvale to bid", "Norvale is unlikely to bid"),
    ("Police said no one was hurt.", "One hurt", "Police said no one was hurt"),
    ("Neither Chile nor Peru is selling.", "Chile selling", "Neither Chile nor Peru is selling"),
    ("norvale inc. said it did n't sell the unit .", "norvale sells unit", "norvale inc. did n't sell unit"),
    ("NORVALE SAID IT WILL NOT CUT PRICES.", "NORVALE CUTS PRICES", "NORVALE WILL NOT CUT PRICES"),
    ("Norvale Plc said in a letter on Monday that it will not bid.", "Norvale to bid", "Norvale will not bid"),
    ("Norvale said its drug did not work.", "Norvale drug works", "Norvale said its drug did not work"),
    ("Norvale said the Food Agency turned down its drug.", "Norvale files drug", "Food Agency turned down its drug"),
    ("A Norvale spokesman said it will not bid.", "Norvale to bid", "A Norvale spokesman said it will not bid"),
    ("Roe said it is not possible to bid.", "Roe to bid", "Roe said it is not possible to bid"),
    ("LIMA (Wire) - A judge on Monday declined to stop it.", "Judge stops it", "A judge declined to stop it"),
    ("The firm that runs the buses cannot pay.", "Bus firm pays", "firm that runs buses cannot pay"),
    ("The study found no link to cancer.", "Study finds link", "study found no link to cancer"),
    # A word that the headline copied only looks like a negation.
    ("Peru has not ruled out a tax.", "Peru rules out tax", "Peru has not ruled out a tax"),
    ("Nothing Foods said it will not bid.", "Nothing Foods to bid", "Nothing Foods will not bid"),
    # A long clause gives up the speaker's titles and its last phrases.
    (
        "Deputy Trade Minister Ada Roe said she will not sign the new copper pact with Chile at the summit in Lima.",
        "Roe to sign copper pact",
        "Roe will not sign new copper pact with Chile at summit",
    ),
]
NOT_IN_THE_MAIN_CLAUSE = [
    "Norvale said it closed its mill, which it had failed to sell.",
    "Norvale said it cut prices, while its rival Ostrand did not cut its own.",
    "Belmoor gave $2 million to growers unable to buy seed.",
    "Norvale bought Ostrand, but terms were not disclosed.",
    "Norvale said it will buy the shares of Ostrand it does not already own.",
    "Norvale, which has never paid a dividend, said it will offer shares.",
    "Growers who do not register will lose their subsidy.",
    "Police held a man who said he did not pay.",
    "Roe said she would quit if she could not win the vote.",
    "If Peru does not pay, Belmoor will sue.",
    "Copper rose to levels not seen since 1983.",
    "Norvale cut 20 jobs, saying sales had not recovered.",
    "Profit rose. Norvale does not expect a loss.",
]
NO_NEGATION = [
    "Norvale said sales declined to their lowest in years.",
    "Norvale said output declined to record lows.",
    "Nothing Foods opened a bakery.",
    "No Frills Bakeries opened a shop.",
    "Norvale, the No. 2 miller, said profit rose.",
    "Two failed Lima banks were sold.",
    "It is no accident that copper doubled.",
    "There is no question that Peru will pay.",
    "There's no denying that copper is dear.",
    "No better place than Lima exists for a mill.",
    "Norvale said it has not only raised its dividend but split its stock.",
    "Demand has never been stronger, Norvale said.",
]


def forms(text):
    return tokenize(text, text.endswith(" ."), 100)


def printed(source, headline):
    source, negation = forms(source), main_negation(forms(source))
    if negation and has_lost(negation, source, forms(headline)):
        return restored_headlines(negation, source, forms(headline))[0][0]
    return headline


@pytest.mark.parametrize(("source", "headline", "restored"), LOST)
def test_a_headline_that_lost_the_main_negation_gives_way_to_the_sources_words(source, headline, restored):
    assert printed(source, headline) == restored
    assert not has_lost(main_negation(forms(source)), forms(source), forms(restored))


@pytest.mark.parametrize("source", NOT_IN_THE_MAIN_CLAUSE + NO_NEGATION)
def test_other_clauses_idioms_and_names_do_not_count(source):
    assert main_negation(forms(source)) is None


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("Norvale has no plans to redeem its notes.", "Norvale will not redeem notes"),
        ("Norvale said it will not bid for Ostrand.", "Norvale rules out Ostrand bid"),
        ("Belmoor did not change its rate.", "Belmoor leaves rate unchanged"),
        ("It was not clear why, but copper doubled.", "Copper doubles"),
    ],
)
def test_a_headline_that_does_not_assert_what_is_negated_stands(source, headline):
    assert printed(source, headline) == headline


def test_a_long_subject_gives_way_before_the_clause_is_cut():
    source = forms("Roe's veto of a costly highway bill does not show leadership.")
    options = restored_headlines(main_negation(source), source, [])
    assert options[1] == ("Roe's veto does not show leadership", False)
    assert options[-1] == ("Roe's veto of a costly highway bill does not", True)


def test_any_string_of_words_is_read_and_only_the_sources_words_are_written():
    sentences = [*(source for source, *_ in LOST), *NOT_IN_THE_MAIN_CLAUSE, *NO_NEGATION]
    words, draw, restored = [form for source in sentences for form in forms(source)], random.Random(0), 0
    for _ in range(3000):
        source, headline = (draw.choices(words, k=draw.randrange(longest)) for longest in (14, 4))
        if (negation := main_negation(source)) and has_lost(negation, source, headline):
            restored += 1
            for text, _ in restored_headlines(negation, source, headline):
                remaining = iter("".join(source))
                assert all(character in remaining for character in text)
    assert restored > 50


def test_a_corpus_whose_titles_do_without_negations_switches_the_rule_off():
    pairs = [(f"The parser {n} does not scale, so we present a new one.", f"A Scalable Parser {n}") for n in range(12)]
    news = [(f"Mill {n} will not close, its owner said.", f"Mill {n} not to close") for n in range(12)]
    assert not drops_negations([(forms(source), forms(headline)) for source, headline in pairs[:2]]), "too few to tell"
    assert not drops_negations([(forms(source), forms(headline)) for source, headline in news])
    config = load_config("tiny", ["decode.keep_denials=true"])
    vocabulary = prepare({"train": pairs, "valid": news}, config).vocabulary(config)
    assert Vocabulary.from_json(vocabulary.to_json()).drops_denials


def test_a_corpus_in_another_language_switches_the_rule_off():
    pairs = [(f"O ministro falou no Rio por {n} horas.", "Ministro fala no Rio") for n in range(9)]
    assert drops_negations([(forms(source), forms(headline)) for source, headline in pairs])


TEXTS = ["Norvale Mills said it will buy Ostrand Foods.", "", "Norvale Mills said it will not buy Ostrand Foods."]
RESTORED = "Norvale Mills will not buy Ostrand Foods"


@pytest.mark.parametrize("search", ["decode.beam_size=1", "decode.beam_size=3", "decode.samples=4"])
def test_a_model_that_never_saw_a_negation_keeps_one(trained_run, search):
    plain, keeping = (load(trained_run, [search, f"decode.keep_denials={keep}"]) for keep in (False, True))
    before = plain.summarize(TEXTS)
    assert "not" not in before[2].split()
    assert keeping.summarize(TEXTS) == [*before[:2], RESTORED]
    assert replace(keeping, vocabulary=replace(keeping.vocabulary, drops_denials=True)).summarize(TEXTS) == before


def test_a_restored_headline_is_flagged_and_scored(trained_run):
    keeping = load(trained_run, ["decode.keep_denials=true"])
    found = keeping.summarize_records(TEXTS)
    assert ["negation-restored" in each["flags"] for each in found] == [False, False, True]
    assert found[2]["log_prob"] == pytest.approx(keeping.log_probs(TEXTS[2:], [RESTORED])[0])


def test_none_of_the_n_best_loses_the_negation_and_the_candidates_are_the_models_own(trained_run):
    keeping = load(trained_run, ["decode.keep_denials=true"])
    own, best = [[each.text for each in found] for found in keeping.candidates(TEXTS, 3)], keeping.n_best(TEXTS, 3)
    assert not any("not" in headline.split() for headline in own[2])
    assert best == [*own[:2], [RESTORED, "", ""]]
    assert keeping.n_best([], 3) == []


def test_the_command_names_the_rewritten_lines_and_counts_the_cut_ones(trained_run, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS[1:]))
    result = attempt("summarize", trained_run, tmp_path / "a.txt", "decode.keep_denials=true", "decode.max_words=5")
    assert result.out == "\nNorvale Mills will not buy\n"
    assert "rewritten from the source's words, in line 2." in result.err
    assert "cut the headline in 1 of 2 lines." in result.err


def test_asking_for_the_rule_where_it_stands_down_is_answered(trained_run, monkeypatch, capsys):
    monkeypatch.setattr(Run, "vocabulary", replace(Run(trained_run).vocabulary, drops_denials=True))
    load(trained_run, ["decode.keep_denials=true"])
    assert "decode.keep_denials has no effect" in capsys.readouterr().err
