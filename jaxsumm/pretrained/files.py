"""Find a T5's files, in a folder or on the Hugging Face hub. Only JSON, SentencePiece and safetensors are read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxsumm.errors import UserError

_LIBRARIES = ("anyascii", "huggingface_hub", "safetensors", "sentencepiece")


def require_extra() -> None:
    if missing := [library for library in _LIBRARIES if not find_spec(library)]:
        raise UserError(f"T5 needs {', '.join(missing)}. In a clone of jaxsumm, run: pip install '.[pretrained]'")


class ModelFiles:
    """`name` is a folder, or a name on the hub with an optional `@revision`. Files are fetched when asked for."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        require_extra()
        folder, (self.name, _, named_revision) = Path(name).expanduser(), name.partition("@")
        self.revision = revision or named_revision or None
        self._folder = folder if folder.is_dir() else None
        if self._folder:
            self.name, self.revision = str(folder.resolve()), None
        elif folder.is_file():
            raise self.error("it is a file; give the folder that holds config.json and the weights")
        config = self.require("config.json")
        if not self._folder:  # The hub's cache names the folder after the commit, to which the other files must belong.
            self.revision = config.parent.name

    def find(self, file: str, optional: bool = False) -> Path | None:
        """None if the model has no such file. An `optional` file is also given up if the hub does not serve it now."""
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        from huggingface_hub import errors

        try:
            return self._download(file, optional)
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.HFValidationError:
            raise self.error("there is no such folder, and it is not a name such as google/flan-t5-small") from None
        except (OSError, errors.HTTPError) as error:
            if optional:
                return None
            raise self.error(_explain_hub_error(error, file)) from None

    def _download(self, file: str, optional: bool) -> Path | None:
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        cached = try_to_load_from_cache(self.name, file, revision=self.revision)
        if cached is None:
            try:  # The download would retry for many minutes under a rate limit, so ask once first.
                get_hf_file_metadata(hf_hub_url(self.name, file, revision=self.revision))
            except (OSError, errors.HTTPError) as error:
                if optional or _status(error) == HTTPStatus.TOO_MANY_REQUESTS:
                    raise
        elif self.revision and not isinstance(cached, str):
            return None  # The cache remembers that there is no such file, which a download forgets when offline.
        return Path(hf_hub_download(self.name, file, revision=self.revision))

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise self.error(f"it has no {file}")

    def json(self, file: str) -> Any:
        return json.loads(self.require(file).read_bytes())

    def weights(self) -> list[Path]:
        if whole := self.find("model.safetensors"):
            return [whole]
        if not self.find(index := "model.safetensors.index.json"):
            raise self.error(
                "it has no model.safetensors. Other formats can run code as they load, so they are not read; "
                "`save_pretrained` of transformers converts them"
            )
        return [self.require(Path(shard).name) for shard in sorted(set(self.json(index)["weight_map"].values()))]

    def error(self, problem: str) -> UserError:
        return UserError(f"model.pretrained={self.name}: {problem}")

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        from safetensors import SafetensorError

        try:
            yield
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, SafetensorError) as error:
            raise self.error(f"cannot read its {what}: {error}") from None


def _explain_hub_error(error: BaseException, file: str) -> str:
    from huggingface_hub import errors

    status = _status(error)
    if isinstance(error, errors.GatedRepoError):
        return (
            "the model is gated. Request access on its page on the Hugging Face hub, "
            "and set HF_TOKEN to a token of that account"
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return (
            f"the Hugging Face hub is rate limiting this machine (HTTP 429), and {file} is not in its cache here. "
            "Try again in a few minutes, or set HF_TOKEN, which raises the limit"
        )
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        return (
            "there is no such folder, and the Hugging Face hub has no such model or revision that you may read "
            f"(HTTP {status}). For a private model, set HF_TOKEN to a token that has access"
        )
    if status:
        return f"the Hugging Face hub answered HTTP {status} for {file}. Try again later"
    if isinstance(error, errors.LocalEntryNotFoundError | errors.HTTPError):
        return (
            f"the Hugging Face hub cannot be reached, and {file} is not in its cache here. "
            "Connect, or give a folder that holds the model"
        )
    return f"cannot download {file}: {error}"


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the hub's client may have wrapped in another."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _status(error.__cause__) if response is None else response.status_code
