import shutil
from contextlib import contextmanager

from tests.conftest import skip_unless_ci

_DISABLED = "gpu", "quic", "background-networking", "component-update", "sync"


@contextmanager
def browser_tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or skip_unless_ci("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in _DISABLED)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
