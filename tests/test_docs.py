import inspect
import pkgutil
import re
import shlex
import sys
from pathlib import Path

import nltk
import pytest

import jaxsumm
from jaxsumm.config import PHASES, Config, flatten, load_config, to_dict
from tests.support import command
from tests.support.manual import NOT_RUN, ROOT, blocks, follow
from tests.support.manual_inputs import write_inputs
from tests.support.runs import logged

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# test_extending.py follows that page, once it has installed the page's package.
FOLLOWED = [page for page in PAGES if blocks(page, "sh") + blocks(page, "python") and page.name != "extending.md"]
PLACEHOLDERS = {"CONFIG": "small", "PRESET": "small", "COMMAND": "train", "N": "8", "SIZE": "1"}
PLACEHOLDERS |= {"NAME": "bfloat16", "WORK": "ml", "CHECKPOINT": "last"}


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, spacy_model):
    """One for all pages, so that no two may give one name to different runs. Each page can also be followed alone."""
    folder = tmp_path_factory.mktemp("manual")
    write_inputs(folder)
    if Path(spacy_model).is_dir():
        (folder / "en_core_web_sm").symlink_to(Path(spacy_model).resolve())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(nltk.data, "path", [str(folder / "nltk_data")])
        patch.syspath_prepend(ROOT / "examples" / "lab")
        yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


def test_every_setting_is_documented():
    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/settings.md").read_text()))
    named |= {f"{phase}.{key}" for phase in PHASES for key in named}
    assert set(flatten(to_dict(Config()))) - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_name_only_real_files_and_settings(page):
    text, keys = page.read_text(), flatten(to_dict(Config()))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    assert set(re.findall(rf"(?<![\w./])((?:{sections})\.\w+)=", text)) - set(keys) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_real_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    assert [(file, name) for file, name in links if name not in anchors(page.parent / (file or page.name))] == []


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.name)
def test_each_command_and_example_runs(page, readers_folder):
    follow(page)


def test_tags_coverage_and_the_adversarial_reward_are_one_command(readers_folder):
    follow(ROOT / "docs/papers.md")
    run = readers_folder / "runs/mix"
    assert logged(run, "ml", "coverage_loss")[2] > 0
    for name in "rouge_l", "rouge_rp", "discriminator", "departure", "advantage", "entropy", "length", "repetition":
        assert list(logged(run, "rl", name)) == [1, 2], name
    for phase in "discriminator", "rl":
        for kind in "real", "sample":
            assert 0 <= logged(run, phase, f"valid_discriminator_{kind}_accuracy")[2] <= 1

    headlines = ["Norway raises Quexbridge rate", "NORWAY RAISES ZANTHORPE RATE", "the of the of the", ""]
    unknown, other_unknown, *others = jaxsumm.load(run).discriminate(
        ["The bank of Norway raised its rate."] * 4, headlines
    )
    assert unknown == other_unknown
    assert len({unknown, *others}) == 3
    assert all(0 < probability < 1 for probability in [unknown, *others])


def test_the_scripts_that_are_not_run_exist():
    named = {word for page in PAGES for script in blocks(page, "sh") for word in script.split()}
    assert [name for name in named & set(NOT_RUN) if "/" in name and not (ROOT / name).is_file()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_are_indented_or_in_a_sentence_parse_and_their_settings_load(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    prose = re.sub(r"bin/ablate-(\w+)", r"jaxsumm ablate \1", prose)
    for line in re.findall(r"^    jaxsumm (.*)", prose, re.M) + re.findall(
        r"`jaxsumm (\w+ [^`]*(?:--|=)[^`]*)`", prose
    ):
        line = re.sub(r"\[(\S+=\S+|--[^]]*)\]", r"\1", line.partition(" > ")[0])
        line = re.sub(r"\b[A-Z]+\b", lambda word: PLACEHOLDERS.get(word[0], word[0]), line)
        result = command.attempt("launch", "check", "--elsewhere", "--", *shlex.split(line))
        assert not result.status, f"{line}: {result.err}"


def test_the_settings_files_in_the_manual_load(tmp_path):
    examples = blocks(ROOT / "docs/settings.md", "yaml")
    assert examples
    for text in examples:
        (tmp_path / "mine.yaml").write_text(text, "utf-8")
        assert load_config(tmp_path / "mine.yaml") != Config()


def test_the_python_reference_gives_each_function_once_with_its_real_parameters():
    table = (ROOT / "docs/api.md").read_text("utf-8").partition("## Functions")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)\((.*?)\)` \|", table, re.MULTILINE)
    functions = [name for name in jaxsumm.__all__ if inspect.isfunction(getattr(jaxsumm, name))]
    assert sorted(name for name, _ in listed) == sorted(functions)
    for name, parameters in listed:
        real = inspect.signature(getattr(jaxsumm, name)).parameters
        assert re.findall(r"(?:^|, )([a-z_]+)", parameters) == list(real), name


def test_the_page_on_the_recipe_names_only_code_that_exists():
    places = re.findall(r"\| (`[^|]+`) \|$", (ROOT / "docs/recipe.md").read_text().partition("## Parts")[2], re.M)
    assert len(places) == 8
    for name in re.findall(r"[\w.]+", " ".join(places)):
        assert callable(pkgutil.resolve_name(f"jaxsumm.{name}"))


def test_the_tutorial_quotes_real_lines_and_names_real_functions():
    page = ROOT / "docs/tutorial.md"
    files = [*ROOT.glob("jaxsumm/training/*.py"), ROOT / "jaxsumm/losses.py"]
    source = "".join(file.read_text("utf-8") for file in files)
    _equation, *quoted = blocks(page, "text")
    assert [line for line in "".join(quoted).splitlines() if line.strip() not in source] == []
    for name in re.findall(r"`((?:losses|objectives|training)\.(?!py)[\w.]+)`", page.read_text("utf-8")):
        assert callable(pkgutil.resolve_name(f"jaxsumm.{name}"))
