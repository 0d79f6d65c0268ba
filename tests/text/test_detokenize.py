import random
import re

import numpy as np
import pytest

from jaxsumm.config import Config, DataConfig
from jaxsumm.data.prepare import prepare
from jaxsumm.errors import UserError
from jaxsumm.interfaces import JOINS_WORDS, PAD, STARTS_WORD
from jaxsumm.text.cleaning import clean
from jaxsumm.text.detokenize import detokenize
from jaxsumm.text.tokens import tokenize, tokenize_source
from jaxsumm.text.vocabulary import BOS, EOS, HYPHEN, UNK, Vocabulary, word_of
from jaxsumm.text.words import WordTokenizer

KNOWN = """the of in at to says buys sees rates bank banks general new deal talks three day or no wo do n't 's
    shares rise U.S. IBM Oslo eBay 5 , . : ? % $ ( ) / - " '"""
VOCABULARY = Vocabulary.from_words([*KNOWN.split(), HYPHEN], tokenized=False)
VOCABULARY.spellings[HYPHEN] = "-"


def render(ids, source, vocabulary):
    return WordTokenizer(Config(), vocabulary).text(ids, source)


def rendered(source_text, headline, vocabulary=VOCABULARY):
    source = tokenize_source(source_text, DataConfig(), vocabulary)
    ids = WordTokenizer(Config(), vocabulary).target_ids(headline, source)
    assert UNK not in ids
    return render(ids, source, vocabulary)


@pytest.mark.parametrize(
    "headline",
    [
        "IBM buys Oslo bank, says U.S.",
        "Bank's shares rise 5%",
        "Banks' talks: deal or no deal?",
        "Bank won't rise to $5",
        "Three-day talks - bank",
        "Bank (U.S.) or IBM/eBay",
        'Bank says "no deal" in "new" talks',
        "'No deal' says bank",
        "Banks' deal 'new' to IBM",
        "Deal? No",
        "eBay buys bank",
    ],
)
def test_words_outside_the_source_get_their_usual_case_and_natural_spacing(headline):
    assert rendered("Nothing here.", headline.lower()) == headline


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("Police said McAdoo left Île-de-France.", "Bank sees McAdoo in Île-de-France"),
        ("Rates fell again.", "Bank sees rates rise"),
        ("It rained. Rates fell again.", "Bank sees rates rise"),
        ("Zenith fell again.", "Bank buys Zenith"),
        ("Prices fell, and prices rose.", "Bank sees prices fell"),
        ("General Motors fell again.", "Bank buys General Motors"),
        ("The Panama Canal closed.", "Bank buys the Panama Canal"),
        ("A bank sued the Bank of Oslo over bank rates.", "New Bank of Oslo sees bank rates rise"),
        ("It cost US$5 in the 2019/20 year, or 5 % more.", "Deal at US$5 in 2019/20, 5 % more"),
        ('He said "no" deal at all.', 'Bank says "deal"'),
        ("BANK RATES RISE IN OSLO TALKS", "Oslo bank rates rise"),
        ("Bank Rates Rise in Oslo Talks", "Oslo bank rates rise"),
        ("ibm said rates rose.", "ibm sees oslo rates rise"),
    ],
)
def test_the_source_decides_the_spelling_of_names(source, headline):
    assert rendered(source, headline.upper()) == headline


def round_trip(source, headline, usual=()):
    """With a vocabulary that has the headline's words, in lower case but for `usual`."""
    words = [*usual, *map(word_of, tokenize(headline, False, 99))]
    return rendered(source, headline, Vocabulary.from_words(words, tokenized=False))


@pytest.mark.parametrize("usual", [(), ("May", "US", "WHO", "Will")])
@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("US officials wrote to us about the drug.", "US bans drug"),
        ("Officials wrote to us after US talks.", "Drug is banned in US"),
        ("Tessaly is selling its IT arm.", "Tessaly arm is up, says it was weak"),
        ("Tessaly said it is selling its IT arm.", "Tessaly quits IT business"),
        ("Tessaly could reopen the mine in May.", "Tessaly may reopen mine"),
        ("Tessaly said output rose in May.", "Tessaly May output rises"),
        ("Tessaly said May output rose.", "Output rises in May"),
        ("A nurse quit, the WHO said.", "Nurse who warned of virus quits"),
        ("A nurse who quit was praised by the WHO.", "WHO thanks nurse"),
        ("Coach Will Arden is to resign.", "Arden will resign"),
        ("Rice with vitamin A was approved.", "Rice gets a permit"),
    ],
)
def test_a_small_word_is_no_name_just_because_the_source_has_one_like_it(source, headline, usual):
    assert round_trip(source, headline, usual) == headline


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("Tessaly showed a 55'' television.", "Tessaly 55'' screen"),
        ("Tessaly showed a 55-inch television.", "Tessaly 55'' screen"),
        ("Tessaly showed a 55-inch television.", 'Tessaly 55" screen'),
        ("It bounds f'' for ``smooth'' maps.", "Bounds on f'' for ``smooth'' maps"),
        ("Orders passed nine.", "Orders > 9, returns < 2"),
        ("Only a rate > 9 counts.", "Orders > 9"),
        ("Tessaly said <TSY> fell.", "Shares of <TSY> fall"),
        ("The east / west line shut.", "Rail / road link shuts"),
    ],
)
def test_signs_keep_their_shape_and_their_spaces(source, headline):
    assert round_trip(source, headline) == headline


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("Bu yıl ithalat hızla azaldı, dedi.", "İthalat azaldı"),
        ("Bu gece ışık yandı, dedi.", "Işık yandı"),
        ("Işık yandı ve ışık söndü, dedi.", "Söndü ışık"),
        ("Minister Aydın said imports fell.", "Imports fell"),
        ("青川电力周一表示将关闭两座电厂。", "青川电力关闭电厂"),
        ("青川电力周一发布Volt3电池，售价900元。", "青川Volt3售价900元"),
        ("港町の図書館が来月、新しい分館を開く。", "図書館が分館を開く"),
        ("The 青川 plant will close, it said.", "Plant 青川 will close"),
    ],
)
def test_words_of_other_languages_are_copied_in_any_case_and_spaced_as_their_script_is(source, headline):
    assert rendered(source, headline) == headline


def test_an_older_vocabulary_reads_and_prints_as_it_did():
    words = ("kır", "kir", "i\u0307l")
    vocabulary = Vocabulary.from_json(Vocabulary(words, tokenized=False, by_character=False).to_json())
    tokenizer = WordTokenizer(Config(), vocabulary)
    assert tokenizer.encode(["kır kir İl 青川"]).source.tolist() == [[4, 5, 6, len(vocabulary) + 3]]
    assert tokenizer.decode([[4, 5]], ["yok, dedi."]) == ["kır kir"]


def test_tokenised_in_tokenised_out():
    assert rendered("acme 's bank -lrb- UNK -rrb- fell .", "ibm 's bank , -lrb- UNK") == "ibm 's bank , -lrb- UNK"
    assert rendered("The Acme bank fell .", "bank buys acme , ibm") == "Bank buys Acme , IBM"


def test_a_model_of_tokenised_masked_text_prints_raw_text_with_its_digits():
    vocabulary = Vocabulary.from_words("up ## percent dead -lrb- -rrb- `` ''".split())  # noqa: SIM905
    source = tokenize_source("Acme was up 12 percent, with 40 dead.", DataConfig(), vocabulary)
    ids = [vocabulary.id_of(word) for word in ["##", "dead", "-lrb-", "``", "up", "##", "''", "-rrb-"]]
    assert render(ids, source, vocabulary) == '40 dead ("up 12")'


def test_special_tokens_print_nothing_and_the_end_token_ends():
    source = tokenize_source("See\u2028Zenith\x0cnow.", DataConfig(), VOCABULARY)
    bank, zenith = VOCABULARY.id_of("bank"), len(VOCABULARY) + 1
    ids = np.array([BOS, bank, UNK, PAD, zenith, zenith + 1, EOS, bank])
    assert render(ids, source, VOCABULARY) == "Bank Zenith now"
    assert WordTokenizer(Config(), VOCABULARY).words(ids, source) == ["bank", "zenith", "now"]
    assert render([UNK, EOS], source, VOCABULARY) == ""


@pytest.mark.parametrize("corpus", ["reuters-lead", "acl-titles"])
def test_real_references_come_back_with_their_rouge_and_nearly_always_their_spacing(real_corpora, corpus):
    config = Config(data=DataConfig(min_count=2))
    store = prepare(str(real_corpora / corpus), config)
    examples = store.examples("valid", store.vocabulary(config))
    targets = examples.batch(np.arange(len(examples)), 100, 31).target
    lines = WordTokenizer(config, examples.vocabulary).texts(targets, list(map(examples.source, range(len(examples)))))
    pairs = [
        (lines[index].lower(), clean(examples.references(index)[0]).lower())
        for index, ids in enumerate(targets)
        if UNK not in ids and EOS in ids
    ]
    assert len(pairs) > 500
    assert all(re.findall(r"[^\W_]+", ours) == re.findall(r"[^\W_]+", theirs) for ours, theirs in pairs)
    assert np.mean([ours == theirs for ours, theirs in pairs]) > 0.98


QUOTED = (
    """Tessaly's chief said "no deal, not today" and won't sell the banks' 12" pipes (or 'spare parts') of the '90s."""
)


def render_words(words, source):
    return detokenize([" " + word for word in words], source, VOCABULARY)


def printed(source_text, words):
    return render_words(words.split(), tokenize_source(source_text, DataConfig(), VOCABULARY))


def curled(text):
    return re.sub(r'(?<= )"', "“", re.sub(r"(?<= )'(?=s)", "‘", text)).replace('"', "”").replace("'", "’")


@pytest.mark.parametrize("spelled", [str, curled])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("tessaly n't sell", "Tessaly not sell"),
        ("tessaly wo n't sell", "Tessaly won't sell"),
        ("tessaly will n't sell", "Tessaly won't sell"),
        ("tessaly can n't sell", "Tessaly can't sell"),
        ("tessaly does n't n't", "Tessaly doesn't not"),
        ("tessaly wo sell", "Tessaly will sell"),
        ("tessaly 'll sell , we 're in", "Tessaly will sell, we're in"),
        ("'s chief of 's bank 's 's deal", "Chief of bank's deal"),
        ('chief said " no deal', "Chief said no deal"),
        ('not today " says chief', "Not today says chief"),
        ('not today " says chief of " no deal', "Not today says chief of no deal"),
        ('chief says " no deal " , " not today "', 'Chief says "no deal", "not today"'),
        ('" no deal , " says chief', '"No deal," says chief'),
        ("chief says ' spare parts", "Chief says spare parts"),
        ("sell parts ' today", "Sell parts today"),
        ("sell ' spare parts ' of banks ' chief", "Sell 'spare parts' of banks' chief"),
        ("sell pipes ' .", "Sell pipes."),
        ("tessaly 's ' chief", "Tessaly's chief"),
        ("sell 12 \" pipes of the ' 90s", "Sell 12\" pipes of the '90s"),
        ("pipes ( or parts", "Pipes or parts"),
        ('pipes ) ( " " ) rise', "Pipes rise"),
        ('bank ( says " new ) deal "', "Bank (says new) deal"),
        ("bank buys pipes - . . ?", "Bank buys pipes."),
        (", bank buys , , pipes :", "Bank buys, pipes"),
    ],
)
def test_a_headline_is_well_formed_whatever_the_model_chose(spelled, words, expected):
    assert printed(spelled(QUOTED), words) == expected


@pytest.mark.parametrize(
    "sentence",
    [
        QUOTED,
        "\"It isn't over,\" Mayor O'Dell said, adding: \"We'll 'fix it' [soon].\"",
        "Brund's AI ain't \"safe\"—critics say it can't be, and staff OK'd a .5% cut at Sorn Inc.'s unit.",
        "Rock 'n' roll fans' cafe said:\"no\" to f(x) = [a], the U.S.' envoy says.",
    ],
)
def test_a_sentence_that_is_copied_whole_comes_back_as_it_was(sentence):
    source = tokenize_source(sentence, DataConfig(), VOCABULARY)
    assert render(WordTokenizer(Config(), VOCABULARY).target_ids(sentence, source), source, VOCABULARY) == sentence


def test_any_tokens_print_with_paired_marks_and_clitics_on_their_own_words():
    rng = random.Random(0)
    source = tokenize_source('Tor said:"no, it didn\'t" (twice) to Li\'s [big] f(x) "plan".', DataConfig(), VOCABULARY)
    words = [form.strip() for form in source.forms]
    for _ in range(500):
        start = rng.randrange(len(words))
        line = render_words([*words[start : start + 4], *rng.choices(words, k=5)], source)
        assert not re.search(r"(?<!did)(?<!Did)n't|(^| )'s|^[,.:]|[,:]$|  ", line), line
        while (
            inner := re.sub(r'\([^"()\[\]]+\)|\[[^"()\[\]]+\]|"[^"()\[\] ]([^"()\[\]]*[^"()\[\] ])?"', "x", line)
        ) != line:
            line = inner
        assert not re.search(r'["()\[\]]', line), line


def test_words_that_are_new_to_source_and_vocabulary_keep_their_spelling():
    source = tokenize_source("Shares of McAdoo fell on Monday.", DataConfig(), VOCABULARY)
    forms = tokenize('mcadoo’s three-day slump hits "NASDAQ - again', False, 99)
    assert detokenize(forms, source, VOCABULARY) == "McAdoo's three-day slump hits NASDAQ - again"
    assert render_words(["ibm", "eyes", "mcadoo"], source) == "IBM eyes McAdoo"


def test_curly_forms_of_an_older_vocabulary_print_well():
    vocabulary = Vocabulary(("’s", "“", "”", "n’t", "plan"), tokenized=False)
    source = tokenize_source("Tor’s “plan” didn’t work.", DataConfig(), vocabulary)
    tor = len(vocabulary)
    assert render([tor, 4, 5, 8, 6, 7, 5], source, vocabulary) == 'Tor\'s "plan" not'


def test_an_id_beyond_its_own_source_is_refused_and_never_read_from_the_next():
    tokenizer = WordTokenizer(Config(), VOCABULARY)
    with pytest.raises(UserError, match="beyond"):
        tokenizer.decode([[len(VOCABULARY) + 2], [EOS]], ["Zenith", "Norvale rose"])
    with pytest.raises(UserError, match="2 texts came with 1 rows"):
        tokenizer.decode([[EOS]], ["Zenith", "Norvale rose"])


def test_a_search_counts_the_words_that_are_printed():
    tokenizer = WordTokenizer(Config(), VOCABULARY)
    (source,) = tokenizer.read(["Nothing here."])
    for headline in "Bank's three-day talks: $5 (5%), IBM/eBay?", "U.S. won't rise, says bank.":
        kinds = tokenizer.word_boundaries(source)[tokenizer.target_ids(headline, source)[:-1]]
        starts = (kinds & STARTS_WORD > 0) & ~np.append(False, kinds[:-1] & JOINS_WORDS > 0)
        assert starts.sum() == len(headline.split())
