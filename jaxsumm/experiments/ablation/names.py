"""A user's name for a row or a metric, as the name of a folder."""

import hashlib
import re

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")


def folder_name(name: str) -> str:
    """The name itself if every file system takes it as it is; otherwise what is plain in it, and a hash."""
    if _PLAIN_NAME.fullmatch(name) and not name.endswith((".", ".json", ".txt")):
        return name
    plain = re.findall("[a-z0-9]+", name.lower()[:50])
    return "-".join([*plain, hashlib.sha256(name.encode()).hexdigest()[:8]])
