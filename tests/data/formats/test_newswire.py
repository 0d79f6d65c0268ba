import zipfile
from collections import Counter
from pathlib import Path

import nltk
import pytest

from jaxsumm.config import load_config
from jaxsumm.config.schema import DataConfig
from jaxsumm.data.corpus import open_corpus, open_test_set
from jaxsumm.data.formats.prose import first_sentence
from jaxsumm.errors import UserError

HEADLINE = "Harbour bridge opens in 1999"
SENTENCE = "Mr. Oak of B&Q Corp. opened the harbour bridge on Friday after 12 years of work."


def document(headline=HEADLINE, paragraphs=(SENTENCE + " Crowds came.", "It cost more."), agency="NYT"):
    def wrapped(text):
        return text.replace("&", "&AMP;").replace(" on ", "\non ")

    head = f"<HEADLINE>\n{wrapped(headline)}\n</HEADLINE>\n" if headline else ""
    text = "".join(f"<P>\n{wrapped(paragraph)}\n</P>\n" for paragraph in paragraphs)
    opening = f'<DOC id="{agency}_ENG_19990401.0001" type="story" >\n'
    return f"{opening}{head}<DATELINE>\nOSLO\n</DATELINE>\n<TEXT>\n{text}</TEXT>\n</DOC>\n"


def parse(text):
    return "( (S (NP " + " ".join(f"(NN {word})" for word in text.split()) + ")))"


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("Dr. J. Oak left St. Paul for the U.S. Senate on Jan. 5.", " Nobody knew."),
        ("Alex. Birch Inc paid 1.5 mln dlrs.", " Shares rose."),
        ("It moved to the U.S.", " The staff stayed."),
        ('"Is it over?" he asked.', ' "No!"'),
        ("Japan sought to assure the U.S. That it would act.", ""),
        ("No full stop here", ""),
    ],
)
def test_the_first_sentence_ends_at_a_real_full_stop(first, rest):
    assert first_sentence(first + rest) == first


def test_plain_gigaword_gives_the_first_sentence_or_the_article(write, read):
    path = write("nyt_eng_199904.gz", document())
    assert read(path) == [(SENTENCE, HEADLINE)]
    assert read(path, ldc_source="article") == [(SENTENCE + " Crowds came. It cost more.", HEADLINE)]
    assert read(path, mask_digits=True) == [(SENTENCE.replace("12", "##"), "Harbour bridge opens in ####")]


def test_annotated_gigaword_gives_the_leaves_of_its_parses(write, read):
    sentence = "The harbour bridge -LRB- U.S. -RRB- opened after 1\\/2 a year . Really ."
    text = document(parse(HEADLINE), [parse(sentence) + "\n" + parse("Crowds came ."), parse("The end .")])
    text = text.replace("</DOC>", "<sentences>\n<parse>(ROOT (NN noise))</parse>\n</sentences>\n</DOC>")
    path = write("sample.xml.gz", f'<FILE id="a">\n{text}</FILE>\n')
    sentence = sentence.replace("\\", "")
    assert read(path, ldc_filter=False) == [(sentence, HEADLINE)]
    assert read(path, ldc_filter=False, ldc_source="article") == [(sentence + " Crowds came . The end .", HEADLINE)]


def test_brackets_in_plain_text_are_not_a_parse(write, read):
    pairs = [("(Oslo time) It opened.", "(URGENT) Bridge opens (with photo)"), ("It opened.", "(With photo)")]
    text = "".join(document(headline, [sentence]) for sentence, headline in pairs)
    text += document("(NN Bridge)", [parse("It opened .")])
    assert read(write("a.sgml", text), ldc_filter=False) == [*pairs, ("It opened .", "Bridge")]


@pytest.mark.parametrize("form", [str, parse])
def test_rushs_filter_keeps_exactly_its_ranges(write, form):
    def words(count, shared="bank"):
        return " ".join([shared] + ["a"] * (count - 2) + ["."])

    kept = [(words(11), words(4)), (words(99, "BANK"), words(49)), (words(11, "1999"), words(4, "2001"))]
    kept += [(words(11), "By bank a i")]
    dropped = [(words(10), words(4)), (words(100), words(4)), (words(11), words(3)), (words(11), words(50))]
    dropped += [(words(11, "oil"), words(4, "oil")), (words(11), words(4, "rates"))]
    dropped += [(words(12)[:-2], words(4))]
    dropped += [(words(11), f"bank {word} a a") for word in ("Japan", "UPDATED", "ADV12", "?", "by", ":", "-", "I")]
    text = "".join(document(form(headline), [form(sentence)]) for sentence, headline in kept + dropped)
    path = write("afp_eng_200001", text + document(headline=""))
    corpus = open_test_set(path, DataConfig())
    assert [len(pair.source.split()) for _, pair in corpus.pairs()] == [11, 99, 11, 11]
    assert corpus.skipped == {"outside Rush's filter (data.ldc_filter)": 15, "no headline or no text": 1}
    assert len(list(open_test_set(path, DataConfig(ldc_filter=False)).pairs())) == 19


LEAD = "The harbour bridge at Pier 12 , a span of steel , opened on Friday ."
FOLDED_LEAD = "the harbour bridge at pier ## , a span of steel , opened on friday ."


def test_annotated_gigaword_is_cut_joined_and_folded_as_by_rushs_scripts(write, read):
    paragraph = "\n".join(map(parse, [LEAD[:18], LEAD[18:] + " Crowds came ."]))  # The parser split it wrongly.
    path = write("nyt_eng_199904.xml.gz", document(parse("`` Harbour Bridge '' Opens , 1999 . Why ?"), [paragraph]))
    assert read(path) == [(FOLDED_LEAD, "harbour bridge opens ####")]
    assert read(path, ldc_source="article") == [(FOLDED_LEAD + " crowds came .", "harbour bridge opens ####")]


def test_a_headline_without_a_paragraph_takes_the_next_documents_as_in_rushs_scripts(write, read):
    text = document(parse("Steel prices rise again"), []) + document(parse(HEADLINE), [parse(LEAD)]) * 2
    titles = ["steel prices rise again", "harbour bridge opens in ####"]
    assert read(write("a.xml", text)) == [(FOLDED_LEAD, title) for title in titles]


def test_the_papers_presets_build_the_papers_corpora(write, tmp_path):
    def story(headline):
        return document(parse(headline), [parse(LEAD), parse("It cost more .")], "AFP")

    def built(preset):
        corpus = open_corpus(str(tmp_path), load_config(preset).data)
        return Counter((split, pair.source, *pair.references) for split, pair in corpus.pairs())

    write("afp/afp_eng_199405.xml.gz", story("Harbour bridge opens today") * 4 + story("Harbour bridge opens Friday"))
    write("afp/afp_eng_199406.xml.gz", story("Harbour bridge opens soon") + story("Will the bridge open ?"))
    write("afp/afp_eng_199511.xml.gz", story("-LRB- Bridge -RRB- opens ?"))
    assert built("le2020/baseline") == {
        ("train", FOLDED_LEAD, "harbour bridge opens <unk>"): 5,  # Each side has a dictionary of its own.
        ("valid", FOLDED_LEAD, "harbour bridge opens <unk>"): 1,
        ("test", FOLDED_LEAD, "<unk> bridge opens"): 1,
    }
    ends = ["It fell .", "It stood .", "It swayed ."]
    write("nyt/nyt_eng_199512.xml.gz", "".join(document(parse(HEADLINE), [parse(LEAD), parse(end)]) for end in ends))
    splits, sources, headlines = map(set, zip(*built("xu2019/coverage"), strict=True))
    assert (splits, headlines) == ({"train", "valid", "test"}, {"harbour bridge opens in ####"})
    assert sources == {f"{FOLDED_LEAD} {end.lower()}" for end in ends}


def test_agencies_are_chosen_from_the_release_as_it_unpacks(write, read, tmp_path):
    for agency in ("afp", "nyt"):
        write(f"gigaword/data/{agency}_eng/{agency}_eng_199904.gz", document(f"{HEADLINE} {agency}", agency=agency))
    write("gigaword/docs/counts.csv", "a,b")
    assert [headline[-3:] for _, headline in read(tmp_path)] == ["afp", "nyt"]
    assert [headline[-3:] for _, headline in read(tmp_path, ldc_agencies=("NYT_ENG",))] == ["nyt"]
    with pytest.raises(UserError, match=r"data\.ldc_agencies=\['xin'\] matches none"):
        read(tmp_path, ldc_agencies=("xin",))
    with pytest.raises(UserError, match="holds no pairs; 1 skipped: from an agency outside"):
        read(write("mixed.sgml", document()), ldc_agencies=("xin",))


def test_a_cut_or_endless_document_names_its_line(write, read):
    with pytest.raises(UserError, match="line 18: this <DOC> has no </DOC>"):
        read(write("a.sgml", document() + document()[:-7]))
    with pytest.raises(UserError, match=r"line 1: .* limit of 10,000,000"):
        read(write("a.sgml", document(paragraphs=["x" * 1_000_000] * 11)))


def story(firm):
    return (
        f"{firm.upper()} &lt;FRM> TO BUY &lt;ELM MILLS LTD>\n  {firm} Inc &lt;FRM.L>, a U.S. Maker of\n"
        "  chairs, said it will buy &lt;Elm Mills Ltd>. It gave no price.\n      Shares rose.\n"
    )


def story_pair(firm):
    return (
        f"{firm} Inc, a U.S. Maker of chairs, said it will buy Elm Mills Ltd.",
        f"{firm.upper()} TO BUY ELM MILLS LTD",
    )


STORIES = {
    "training/1": story("Ash"),
    "training/2": story("Birch"),
    "training/3": "ASH INC &lt;ASH> 4TH QTR NET\n  Shr 10 cts vs eight cts\n      Net 1,000 vs 800\n",
    "training/4": "ASH RAISES PRICES\n\n  ASH RAISES PRICES\n",
    "test/5": story("Ash"),
    "test/6": story("Cedar"),
    "cats.txt": "training/1 acq\n",
}


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """NLTK with no corpus installed, and a downloader that writes ours."""
    calls = []

    def download(name, folder, **options):
        calls.append(name)
        (Path(folder) / "corpora").mkdir()
        with zipfile.ZipFile(Path(folder) / "corpora" / "reuters.zip", "w") as archive:
            for path, text in STORIES.items():
                archive.writestr(f"reuters/{path}", text)

    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk_data")])
    monkeypatch.setattr(nltk, "download", download)
    return calls


def test_reuters_is_downloaded_once_and_cleaned(downloads, read_splits):
    splits = read_splits("nltk:reuters")
    assert sorted(splits["train"] + splits["valid"]) == [story_pair("Ash"), story_pair("Birch")]
    assert splits["test"] == [story_pair("Cedar")]
    corpus = open_corpus("nltk:reuters", DataConfig())
    assert len(list(corpus.pairs())) == 3
    assert list(corpus.skipped.values()) == [1, 1, 1]
    assert downloads == ["reuters"]


def test_an_installed_reuters_needs_no_download_and_is_the_same_corpus(downloads, write, read, tmp_path):
    downloaded = open_corpus("nltk:reuters", DataConfig()).fingerprint()
    (tmp_path / "cache/nltk/reuters.zip").unlink()
    for path, text in STORIES.items():
        write(f"nltk_data/corpora/reuters/{path}", text)
    assert open_corpus("nltk:reuters", DataConfig()).fingerprint() == downloaded
    assert read(tmp_path / "nltk_data/corpora/reuters") == [story_pair("Cedar")]
    assert downloads == ["reuters"]


def test_a_failed_download_says_what_to_do_and_leaves_no_half_file(downloads, monkeypatch, read, tmp_path):
    def fail(name, folder, **options):
        (Path(folder) / "reuters.zip").write_bytes(b"PK")
        raise ValueError("no route")

    monkeypatch.setattr(nltk, "download", fail)
    with pytest.raises(UserError, match=r"Cannot download .* no route.*--data.*NLTK_ALLOW_PROXIED_URLOPEN=1"):
        read("nltk:reuters")
    assert not list(tmp_path.rglob("*.zip"))
    with pytest.raises(UserError, match="nltk:brown: the only NLTK corpus"):
        read("nltk:brown")
