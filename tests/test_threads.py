"""The kernels' thread pool, and the batches that are made ahead on it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from distgraph import threads
from distgraph.training.prefetch import ahead


def test_parts_that_a_busy_pool_has_not_begun_are_done_by_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", 3)
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(threads, "_pool", lambda *_: pool)
        pool.submit((release := threading.Event()).wait, 60)
        found = threads.in_parts(lambda *span: (span, threading.get_ident()), 9, 1)
        release.set()
    assert found == [(span, threading.get_ident()) for span in ((0, 3), (3, 6), (6, 9))]


@pytest.mark.parametrize(("count", "waits"), [(1, False), (2, False), (4, False), (1, True)])
def test_batches_made_ahead_keep_their_order_and_errors(monkeypatch, count, waits):
    monkeypatch.setattr(threads, "_chosen", count)

    def prepare(n):  # on the kernels' pool, it must not wait for that pool
        return sum(threads.in_parts(lambda a, b: b - a, 60 // (6 - n), 1))

    batches = ahead(prepare, range(9), waits=waits)
    assert [next(batches) for _ in range(6)] == [10, 12, 15, 20, 30, 60]
    with pytest.raises(ZeroDivisionError):
        next(batches)
