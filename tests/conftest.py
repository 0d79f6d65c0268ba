import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests, and the commands that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSUMM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_corpora():
    if not SHARED_DATA.is_dir():
        skip_unless_ci(f"the real corpora are not in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def spacy_model():
    """The name or path of the real `en_core_web_sm`."""
    spacy = pytest.importorskip("spacy")
    model = os.environ.get("JAXSUMM_TEST_SPACY_MODEL", "en_core_web_sm")
    if not (spacy.util.is_package(model) or Path(model).is_dir()):
        skip_unless_ci("en_core_web_sm is not installed")
    return model
