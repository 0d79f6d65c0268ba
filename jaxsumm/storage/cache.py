"""Where prepared stores, downloads and compiled programs are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("JAXSUMM_CACHE") or platformdirs.user_cache_dir("jaxsumm")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
