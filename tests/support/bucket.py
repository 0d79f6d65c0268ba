"""Two buckets for tests: a mock, which refuses what a real one cannot do, and one on moto's S3 server.

`bucket FOLDER ARGUMENTS...` is `jaxsumm` with the mock.
"""

import io
import logging
import os
import sys
import uuid
from collections.abc import MutableMapping
from contextlib import contextmanager
from pathlib import Path

import pytest
from etils import epath
from etils.epath import backend
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from jaxsumm.storage import lock


class Bucket(MemoryFileSystem):
    """Files appear when they are closed. It lives in memory, or in `folder` for several processes to share."""

    cachable = False

    def __init__(self, folder=None):
        super().__init__()
        self.store, self.pseudo_dirs = _Objects(Path(folder)) if folder else {}, [""]
        self.history = None if folder else []  # The content after each change.

    def mount(self, monkeypatch):
        monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: self)
        monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
        assert epath.Path("s3://mock")._backend is backend.fsspec_backend  # Nothing may go past the mock.
        return self

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("s3://"))

    def _open(self, path, mode="rb", **options):
        assert mode in ("rb", "wb"), "a bucket cannot append"
        if mode == "rb":
            return io.BytesIO(self.cat_file(path))
        return _Upload(self, path)

    def upload(self, path, content):
        self.store[self._strip_protocol(path)] = MemoryFile(data=content)
        self._note()

    def cp_file(self, origin, target, **_):
        if not self.isdir(origin):
            self.upload(target, self.cat_file(origin))

    def rm_file(self, path):
        super().rm_file(path)
        self._note()

    def mkdir(self, *_, **__):
        """A folder is only the start of some names."""

    def _note(self):
        if self.history is not None:
            self.history.append(dict(self.store))


class _Upload(io.BytesIO):
    def __init__(self, bucket, path):
        super().__init__()
        self._bucket, self._path = bucket, path

    def close(self):
        if not self.closed:
            content = self.getvalue()
            super().close()  # First, or an upload that fails is tried again whenever this is collected.
            self._bucket.upload(self._path, content)


class _Objects(MutableMapping):
    """One file for each object, all in one folder."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __getitem__(self, name):
        try:
            return MemoryFile(data=self._file(name).read_bytes())
        except (FileNotFoundError, IsADirectoryError):
            raise KeyError(name) from None

    def __setitem__(self, name, file):
        (upload := self._folder / uuid.uuid4().hex).write_bytes(file.getvalue())
        upload.replace(self._file(name))

    def __delitem__(self, name):
        self._file(name).unlink()

    def __iter__(self):
        return (name.replace("^", "/") for name in os.listdir(self._folder) if name[0] == "^")  # noqa: PTH208

    def __len__(self):
        return sum(1 for _ in self)

    def _file(self, name):
        return self._folder / name.replace("/", "^")


@contextmanager
def s3_server():
    """Start moto on the loopback, and yield an s3fs client of it. No client can find other credentials or hosts."""
    moto, s3fs = pytest.importorskip("moto.server"), pytest.importorskip("s3fs")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # It would log every request.
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        variables = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        try:
            endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            yield s3fs.S3FileSystem(key="dummy", secret="dummy", endpoint_url=endpoint, skip_instance_cache=True)
        finally:
            server.stop()


@contextmanager
def s3_bucket(client, monkeypatch):
    """An empty `s3://mock` on the server of `s3_server`."""
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: client)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    client.mkdir("mock")
    try:
        yield client
    finally:
        client.rm("mock", recursive=True)


if __name__ == "__main__":
    from jaxsumm.cli import main

    Bucket(sys.argv.pop(1)).mount(pytest.MonkeyPatch())
    main()
