import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import jaxsumm
from jaxsumm.config import PHASES, Config, flatten, load_config, to_dict
from tests.support import command

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# With nothing on PATH, the page's other commands are not found, and Bash still expands loops, quotes and variables.
RECORD_COMMANDS = """jaxsumm() { echo "$(printf '%q ' "$@")" >> commands; }\n"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "jaxsumm " in "".join(blocks(page, "sh"))], ids=lambda page: page.name
)
def test_each_command_parses_and_its_settings_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("repeats.yaml").write_text(blocks(ROOT / "docs/ablations.md", "yaml")[0], "utf-8")
    script = "\n".join([RECORD_COMMANDS, *blocks(page, "sh"), "wait"])
    subprocess.run([shutil.which("bash"), "-c", script], env={"PATH": str(tmp_path)}, check=True, capture_output=True)
    for words in map(shlex.split, Path("commands").read_text().splitlines()):
        launched = words[words.index("--") + 1 :] if words[0] == "launch" else words
        command.jaxsumm("launch", "check", "--elsewhere", "--", *launched)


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
