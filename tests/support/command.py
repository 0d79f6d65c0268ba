"""The command line, run inside the test's own process."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from jaxsumm.cli import main
from jaxsumm.config import flatten


class Result(NamedTuple):
    status: int
    out: str
    err: str


def attempt(*arguments, stdin=b""):
    out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    process = mock.patch.multiple(
        sys, argv=["jaxsumm", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin))
    )
    with process, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main()
    return Result(stop.value.code, out.buffer.getvalue().decode(), err.getvalue())


def jaxsumm(*arguments, stdin=b""):
    """The standard output of a command that must succeed."""
    result = attempt(*arguments, stdin=stdin)
    assert not result.status, result.err
    return result.out


def as_arguments(settings):
    return [f"{key}={value}" for key, value in flatten(settings).items()]
