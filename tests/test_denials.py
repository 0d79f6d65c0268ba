import random
from dataclasses import replace

import jax.numpy as jnp
import pytest

from jaxsumm import load, load_config, prepare
from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.constraints import Constraints
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.interfaces import CONTINUES_WORD, STARTS_WORD, padded
from jaxsumm.run.folder import Run
from jaxsumm.text.denials import denials, denying_openings, drops_denials
from jaxsumm.text.negation import denies
from jaxsumm.text.tokens import tokenize
from jaxsumm.text.vocabulary import SPECIAL_IDS, Vocabulary

LOST = [
    (
        "Norvale said it has no plans to merge with Ostrand.",
        "Norvale to merge",
        "Norvale has no plans to merge with Ostrand",
    ),
    ("Norvale said it does not expect a loss in 1988.", "Norvale sees loss", "Norvale does not expect a loss"),
    ("Norvale won't pay a dividend, its chairman said.", "Norvale sets dividend", "Norvale won't pay a dividend"),
    (
        "Ministers failed to agree on quotas, delegates said.",
        "Ministers agree quotas",
        "Ministers failed to agree on quotas",
    ),
    ("Although sales rose, Norvale cannot pay its debts.", "Norvale to pay debts", "Norvale cannot pay its debts"),
    ("Norvale, which owns Ostrand, is unlikely to bid.", "Norvale to bid", "Norvale is unlikely to bid"),
    ("There will be no wage rise, officials said.", "Wage rise seen", "no wage rise"),
    ("Neither Chile nor Peru is selling copper.", "Chile selling copper", "Neither Chile nor Peru is selling copper"),
    ("norvale said it did n't sell the unit .", "norvale sells unit", "norvale did n't sell the unit"),
    ("NORVALE SAID IT WILL NOT CUT PRICES.", "NORVALE CUTS PRICES", "NORVALE WILL NOT CUT PRICES"),
    ("Norvale Plc. said in a letter on Monday that it will not bid.", "Norvale to bid", "Norvale will not bid"),
    ("Peru said on Monday the bank will not lend.", "Peru to lend", "bank will not lend"),
    ("Pay talks ended with no agreement.", "Pay talks agreement", "Pay talks ended with no agreement"),
    ("Norvale said it withdrew its offer.", "Norvale makes offer", "Norvale withdrew its offer"),
    ("Peru has yet to sign the pact.", "Peru to sign pact", "Peru has yet to sign the pact"),
    ("At no time did Norvale sell shares, it said.", "Norvale sells shares", "At no time did Norvale sell shares"),
    ("Rumours that Peru defaulted are false.", "Peru defaults", "Rumours that Peru defaulted are false"),
    ("Norvale went there not to buy mills.", "Norvale buys mills", "Norvale went there not to buy mills"),
    ("A judge refused to block the offer.", "Judge blocks offer", "Judge refused to block the offer"),
    ("Norvale said it no longer plans to sell.", "Norvale to sell", "Norvale no longer plans to sell"),
    # A word that it copied makes the headline look like a denial.
    ("Peru has no plans to act against Chile.", "Peru to act against Chile", "Peru has no plans to act against Chile"),
    ("Block Drug will not merge.", "Block Drug to merge", "Block Drug will not merge"),
    # A stop that ends no sentence.
    ("norvale inc. said it will not bid.", "norvale to bid", "norvale will not bid"),
    ("Yahoo! Inc said it will not bid.", "Yahoo to bid", "Yahoo will not bid"),
    ("LIMA. Norvale will not bid.", "Norvale to bid", "Norvale will not bid"),
    ("Norvale, the big miller, will not bid.", "Big miller sees progress", "Big miller will not bid"),
    ("By Ada Roe. Norvale will not bid.", "Norvale to bid", "Norvale will not bid"),
    ("Norvale Plc. Chairman Roe said it will not bid.", "Norvale to bid", "Norvale will not bid"),
    # What goes before has the same words.
    (
        "Despite pressure to cut rates, Belmoor will not cut rates.",
        "Belmoor to cut rates",
        "Belmoor will not cut rates",
    ),
    ("Norvale, which offered to buy mills, said it will not buy.", "Norvale to buy mills", "Norvale will not buy"),
    ("Peru wants to cut rates, Belmoor will not cut rates.", "Belmoor to cut rates", "Belmoor will not cut rates"),
    # The headline asserts just what an aside denies.
    ("Norvale raised its stake but will not seek control.", "Norvale seeks control", "Norvale will not seek control"),
]
BESIDE_THE_POINT = [
    ("Norvale bought Ostrand, but terms were not disclosed.", "Norvale buys Ostrand"),
    ("Norvale said it bought Ostrand Ltd. Terms were not disclosed.", "Norvale buys Ostrand"),
    ("Norvale said it will buy the shares of Ostrand it does not already own.", "Norvale to buy Ostrand shares"),
    ("Norvale said it not only raised its dividend but split its stock.", "Norvale raises dividend"),
    ("Norvale said it will close the deal no later than June.", "Norvale to close deal"),
    ("Norvale, which has never paid a dividend, said it will offer shares.", "Norvale to offer shares"),
    ("Norvale, the No. 2 miller, said profit rose.", "Norvale profit rises"),
    ("After failing to find a buyer, Norvale will close its mill.", "Norvale to close mill"),
    ("Copper rose to levels not seen since 1983.", "Copper rises"),
    ("Norvale said it launched a no-load fund.", "Norvale launches fund"),
    ("Norvale expects its sales will decline to about 800 cars.", "Norvale sees lower sales"),
    ("Norvale will go on with its offer whether or not the board agrees.", "Norvale to go on with offer"),
    ("It was not clear why, but copper doubled.", "Copper doubles"),
    ("Denied a licence in Peru, Norvale will open a branch.", "Norvale to open branch"),
    ("Norvale agreed to buy Ostrand, terms were not disclosed.", "Norvale to buy Ostrand"),
    ("Norvale buys Ostrand. Terms were not disclosed.", "Norvale buys Ostrand"),
    ("Norvale plans to buy the Ostrand shares it does not already own.", "Norvale to buy Ostrand shares"),
    ("Belmoor cut its prime rate; no reason for the cut was given.", "Belmoor cuts prime rate"),
    ("A fire hit the Norvale mill, no one was hurt.", "Fire hits Norvale mill"),
    ("Peru supports the tax. It was unacceptable to Chile.", "Peru backs tax"),
    ("Norvale won approval of a drug for patients who do not respond to insulin.", "Norvale insulin drug approved"),
    ("Profit rose. Norvale does not expect a loss.", "Norvale profit rises"),
]


def forms(text):
    return tokenize(text, text.endswith(" ."), 100)


def openings(source, headline, most_words=100):
    return denying_openings(forms(source), forms(headline), lambda text: len(text.split()) <= most_words)


@pytest.mark.parametrize(("source", "headline", "opening"), LOST)
def test_a_headline_that_lost_a_denial_is_reopened_with_the_sources_words(source, headline, opening):
    assert opening in openings(source, headline)
    assert all(denies(forms(each)) for each in openings(source, headline))
    assert openings(source, opening) == []


@pytest.mark.parametrize(("source", "headline"), BESIDE_THE_POINT)
def test_a_denial_that_is_beside_the_point_is_not_added(source, headline):
    assert openings(source, headline) == []


def test_a_headlines_own_not_counts_whatever_it_looks_like_in_the_source():
    assert openings("Norvale has no plans to redeem its notes.", "Norvale will not redeem notes") == []


def test_a_denial_never_passes_to_another_party():
    source = "Norvale said the Food Agency turned down its application."
    assert openings(source, "Norvale files application") == ["Food Agency turned down its application"]


def test_an_opening_gives_up_its_object_before_its_denial():
    source = "Norvale said it will not raise its friendly cash offer."
    assert openings(source, "Norvale raises offer", most_words=4) == ["Norvale will not raise"]
    assert openings(source, "Norvale raises offer", most_words=3) == ["Norvale will not"]
    assert openings(source, "Norvale raises offer", most_words=2) == []


def test_any_string_of_words_is_read_and_an_opening_ends_in_the_sources_words():
    words = sorted({form for source, *_ in LOST + BESIDE_THE_POINT for form in forms(source)})
    draw, reopened = random.Random(0), 0
    for _ in range(3000):
        source, headline = (draw.choices(words, k=draw.randrange(longest)) for longest in (14, 4))
        found = denying_openings(source, headline, lambda _: True)
        reopened += bool(found)
        assert all(each.split()[-1] in "".join(source) for each in found)
    assert reopened > 100


def test_a_corpus_whose_titles_do_without_denials_switches_the_rule_off():
    pairs = [(f"The parser {n} does not scale, so we present a new one.", f"A Scalable Parser {n}") for n in range(12)]
    news = [(f"Mill {n} will not close, its owner said.", f"Mill {n} not to close") for n in range(12)]
    assert not drops_denials([(forms(source), forms(headline)) for source, headline in pairs[:2]]), "too few to tell"
    assert not drops_denials([(forms(source), forms(headline)) for source, headline in news])
    config = load_config("tiny", ["decode.keep_denials=true"])
    vocabulary = prepare({"train": pairs, "valid": news}, config).vocabulary(config)
    assert Vocabulary.from_json(vocabulary.to_json()).drops_denials


def test_a_corpus_in_another_language_switches_the_rule_off():
    pairs = [(f"O ministro falou no Rio por {n} horas.", "Ministro fala no Rio") for n in range(9)]
    assert drops_denials([(forms(source), forms(headline)) for source, headline in pairs])


def test_only_the_start_of_an_endless_sentence_is_read():
    endless = [" no", " plans", " ,", " norvale", " ,"] * 2000
    assert list(denials(endless)) == list(denials(endless[:200]))


def test_a_word_limit_does_not_cut_the_last_word_of_an_opening():
    start, rest = 5, 6
    boundaries = jnp.array([[*[CONTINUES_WORD] * 5, STARTS_WORD, CONTINUES_WORD]])
    constraints = Constraints(DecodeConfig(max_words=1), SPECIAL_IDS, boundaries, jnp.array([[start, rest, 0]]))
    wants_a_new_word = jnp.zeros((1, 1, 7)).at[..., start].set(1)
    forced = [constraints.apply(wants_a_new_word, jnp.array([[[start, rest, 0]]]), jnp.int32(at))[1] for at in (1, 2)]
    assert [each.item() for each in forced] == [rest, SPECIAL_IDS.end]


@pytest.mark.parametrize("search", ["decode.beam_size=1", "decode.beam_size=3", "decode.samples=4"])
def test_a_model_that_never_saw_a_denial_keeps_one(trained_run, search):
    texts = ["Norvale Mills said it will not buy Ostrand Foods.", "", "Norvale Mills said it will buy Ostrand Foods."]
    plain, keeping = (load(trained_run, [search, f"decode.keep_denials={keep}"]) for keep in (False, True))
    before, after = plain.summarize(texts), keeping.summarize(texts)
    assert not denies(forms(before[0]))
    assert "will not buy Ostrand Foods" in after[0]
    assert after[1:] == before[1:]
    assert replace(keeping, vocabulary=replace(keeping.vocabulary, drops_denials=True)).summarize(texts) == before


def test_each_of_the_n_best_keeps_the_denial_and_the_candidates_are_the_models_own(trained_run):
    texts = ["Norvale Mills said it will not buy Ostrand Foods.", "", "Norvale Mills said it will buy Ostrand Foods."]
    keeping = load(trained_run, ["decode.keep_denials=true"])
    own, best = [[each.text for each in found] for found in keeping.candidates(texts, 3)], keeping.n_best(texts, 3)
    assert not any(denies(forms(headline)) for headline in own[0])
    assert len({headline for headline in best[0] if "will not buy" in headline}) == 3
    assert best[1:] == own[1:]
    assert keeping.n_best([], 3) == []


def test_asking_for_the_rule_where_it_stands_down_is_answered(trained_run, monkeypatch, capsys):
    monkeypatch.setattr(Run, "vocabulary", replace(Run(trained_run).vocabulary, drops_denials=True))
    load(trained_run, ["decode.keep_denials=true"])
    assert "decode.keep_denials has no effect" in capsys.readouterr().err


def test_a_headline_that_kept_the_denial_goes_before_one_that_lost_it(trained_run):
    keeping = load(trained_run, ["decode.keep_denials=true"])
    sources = keeping.read(["Norvale Mills said it will not buy Ostrand Foods."])
    lost, kept, mended = (f"Norvale Mills {words} Ostrand Foods" for words in ("buy", "not buy", "will not buy"))

    def as_ids(*headlines):
        return padded(keeping.tokenizer.targets(headlines, sources * len(headlines)), len(headlines), 20)

    for again, expected in ((kept, mended), [kept, mended]), ((kept,), [kept, lost]):
        tokens, found = as_ids(lost, kept)[None], Hypotheses(as_ids(*again), [-1.0] * len(again))
        keeping._searcher._restore_denials(tokens, sources, lambda some, _, found=found: [found] * len(some))
        assert keeping.spell(tokens[0], sources * 2) == expected
