import multiprocessing
import os
import threading
from functools import partial

import pytest

from depthjax.utils.parallel import get_worker_count, map_parallel, run_parallel


def meet_at_barrier():
    """Returns only if both calls run at the same time."""
    barrier = threading.Barrier(2, timeout=30)
    return sorted(run_parallel([barrier.wait] * 2))


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_run_parallel_preserves_order_when_nested(count):
    def make_pair(number):
        return run_parallel([lambda: number, lambda: number + 100])

    actual = run_parallel([partial(make_pair, number) for number in range(count)])
    assert actual == [[number, number + 100] for number in range(count)]


def test_map_parallel_preserves_order():
    assert list(map_parallel(abs, range(0, -50, -1))) == list(range(50))


@pytest.mark.parametrize("order", [1, -1])
def test_run_parallel_propagates_error_from_any_thread(order):
    with pytest.raises(ZeroDivisionError):
        run_parallel([lambda: 1 / 0, int][::order])


@pytest.mark.skipif(get_worker_count() < 2, reason="there is one core")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_run_parallel_is_concurrent_in_forked_process():
    assert meet_at_barrier() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(meet_at_barrier) == [0, 1]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity")
def test_worker_count_respects_cpu_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert get_worker_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)
