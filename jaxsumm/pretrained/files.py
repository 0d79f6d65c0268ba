"""Find a T5's files, in a folder or on the Hugging Face hub. Only JSON, SentencePiece and safetensors are read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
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

    def find(self, file: str) -> Path | None:
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        from huggingface_hub import errors, hf_hub_download, logging, try_to_load_from_cache

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # It would warn of each try.
        try:
            if self.revision and not isinstance(
                try_to_load_from_cache(self.name, file, revision=self.revision), str | None
            ):
                return None  # The cache remembers that there is no such file, which a download forgets when offline.
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.HFValidationError:
            raise self.error("there is no such folder, and it is not a name such as google/flan-t5-small") from None
        except (OSError, errors.HTTPError) as error:
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if response is not None and response.status_code in (401, 403, 404):
                raise self.error(
                    "there is no such folder, and the Hugging Face hub has no such model or revision that you may read"
                ) from None
            if isinstance(error, errors.LocalEntryNotFoundError | errors.HTTPError):
                raise self.error(
                    f"the Hugging Face hub cannot be reached, and {file} is not in its cache here. "
                    "Connect, or give a folder that holds the model"
                ) from None
            raise self.error(f"cannot download {file}: {error}") from None
        finally:
            logging.set_verbosity(verbosity)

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
