"""The batches that validation decodes in. `test_devices.py` compares its scores on several devices with one's."""

from types import SimpleNamespace

import pytest

from jaxsumm.config import DecodeConfig
from jaxsumm.platforms import ACCELERATOR, CPU, tuned_as
from jaxsumm.training.validation import rows_for_a_device


@pytest.mark.parametrize(
    ("is_accelerator", "gigabytes", "settings", "rows"),
    [
        (False, 80, {}, 32),
        (True, 80, {}, 1024),
        (True, 80, {"beam_size": 5}, 128),
        (True, 80, {"samples": 32}, 32),
        (True, 4, {}, 256),
        (True, 0.1, {}, 32),
        (True, 80, {"batch_size": 16}, 16),
        (True, 80, {"batch_size": 32}, 32),
    ],
)
def test_an_accelerator_takes_as_many_rows_as_suit_it(monkeypatch, is_accelerator, gigabytes, settings, rows):
    monkeypatch.setattr("jaxsumm.training.memory.device_bytes", lambda: gigabytes * 1e9)
    with tuned_as(ACCELERATOR if is_accelerator else CPU):
        assert rows_for_a_device(DecodeConfig(**settings), SimpleNamespace(feature_size=128, members=1), 100) == rows
