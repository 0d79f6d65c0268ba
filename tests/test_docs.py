import pkgutil
import re
from pathlib import Path

import pytest

from jaxsumm.config import PHASES, Config, flatten, to_dict

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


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


def test_the_page_on_the_recipe_names_only_code_that_exists():
    places = re.findall(r"\| (`[^|]+`) \|$", (ROOT / "docs/recipe.md").read_text().partition("## Parts")[2], re.M)
    assert len(places) == 8
    for name in re.findall(r"[\w.]+", " ".join(places)):
        assert callable(pkgutil.resolve_name(f"jaxsumm.{name}"))
