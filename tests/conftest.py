import gc
import gzip
import os
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import jaxtyping
import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# Tests spend their time compiling, not running. Set through the environment, this reaches the commands they start too.
QUICK_COMPILING = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")


def pytest_configure(config):
    gc.set_threshold(50_000)  # Tracing makes many objects, and collecting at the usual pace costs a tenth of the time.
    if find_spec("beartype"):
        jaxtyping.config.update("jaxtyping_disable", True)  # Until a module asks for `checked_shapes`.
        jaxtyping.install_import_hook(["jaxsumm.model", "jaxsumm.decoding", "jaxsumm.losses"], "beartype.beartype")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxsumm-compiled-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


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


@pytest.fixture(scope="module")
def checked_shapes():
    """Check the shapes in signatures, where beartype is installed. It slows tracing by a third."""
    jaxtyping.config.update("jaxtyping_disable", False)
    yield
    jaxtyping.config.update("jaxtyping_disable", True)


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


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A few hundred generated pairs, as a folder of splits."""
    from jaxsumm.demo.corpus import write_demo_corpus

    folder = tmp_path_factory.mktemp("corpus")
    write_demo_corpus(folder, pairs=400)
    return folder


@pytest.fixture(scope="session")
def trained_run(corpus, tmp_path_factory):
    """A run that has learnt `corpus` by likelihood. Copy it before changing it."""
    from jaxsumm import train
    from tests.support.runs import SETTINGS

    folder = tmp_path_factory.mktemp("trained") / "run"
    train("tiny", corpus, folder, SETTINGS)
    return folder


@pytest.fixture(scope="module", autouse=True)
def drop_compiled_programs():
    """Each compiled program holds memory maps, and Linux allows a process only so many."""
    yield
    if "jax" in sys.modules:
        sys.modules["jax"].clear_caches()


@pytest.fixture(scope="module", autouse=True)
def forget_presets():
    """Some modules stand other presets in for the real ones, and what was read from those must not outlast them."""
    yield
    if published := sys.modules.get("jaxsumm.experiments.published"):
        published._method_of_preset.cache_clear()


@pytest.fixture(scope="module")
def news(real_corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    for split, count in {"train": 24, "valid": 8, "test": 8}.items():
        with gzip.open(real_corpora / "reuters-lead" / f"{split}.jsonl.gz") as lines:
            (folder / f"{split}.jsonl").write_bytes(b"".join(islice(lines, count)))
    return folder
