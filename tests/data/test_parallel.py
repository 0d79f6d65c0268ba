import threading
import time
from itertools import count

import jax
import pytest

from jaxsumm.data.parallel import map_on_threads

PATIENCE = 60


def test_chunks_overlap_and_results_keep_their_order():
    second_is_done = threading.Event()

    def work(chunk):
        if chunk == [0]:
            assert second_is_done.wait(PATIENCE)
        second_is_done.set()
        return chunk[0]

    assert list(map_on_threads(work, [[0], [1], [], [2], [3], [4]])) == [0, 1, 2, 3, 4]


def test_an_endless_input_is_read_only_a_little_ahead():
    numbers = count()
    assert next(map_on_threads(sum, ([number] for number in numbers))) == 0
    assert next(numbers) <= 4


def test_an_error_comes_after_the_results_before_it():
    results = map_on_threads(lambda chunk: 6 // chunk[0], [[2], [3], [0], [1]])
    assert [next(results), next(results)] == [3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_an_interrupt_leaves_no_thread():
    before = set(threading.enumerate())

    def chunks():
        yield [0.01]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(map_on_threads(lambda chunk: time.sleep(*chunk), chunks()))
    assert set(threading.enumerate()) <= before


def test_the_callers_jax_settings_hold():
    with jax.default_matmul_precision("tensorfloat32"):
        seen = list(map_on_threads(lambda _: jax.config.jax_default_matmul_precision, [[0], [1], [2]]))
    assert seen == ["tensorfloat32"] * 3


@pytest.mark.parametrize("threads", [1, 2])
def test_a_stray_stop_iteration_is_an_error_and_not_the_end_of_the_results(threads):
    with pytest.raises(RuntimeError):
        list(map_on_threads(lambda _: next(iter(())), [[0], [1]], threads))
