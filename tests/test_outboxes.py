"""Rows between the workers of one machine, with threads for workers."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch.distributed import DistError

from distgraph import threads
from distgraph.nn import outboxes, rows
from distgraph.nn.group import Group
from distgraph.nn.outboxes import Outboxes
from distgraph.nn.rows import Exchange

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is shared only on Linux")
SIZE = 3


def on_workers(work):
    said, meeting = [None] * SIZE, threading.Barrier(SIZE, timeout=60)

    def worker(rank):
        def gather(value):
            said[rank] = value
            meeting.wait()
            heard = list(said)
            meeting.wait()
            return heard

        return work(Group(rank, SIZE, outboxes=Outboxes.open(rank, gather)))

    with ThreadPoolExecutor(SIZE) as pool:
        return list(pool.map(worker, range(SIZE)))


@pytest.mark.parametrize("width", [5, 70])
def test_rows_are_fetched_and_summed_as_boxes_grow(monkeypatch, width):
    monkeypatch.setattr(rows, "ROWS_IN_CACHE", 7)
    random = np.random.default_rng(0)
    matrix = random.integers(9, size=(400, width)).astype(np.float32)
    rounds = [
        [np.sort(random.choice(400, n, replace=False)).astype(np.int32) for n in sizes]
        for sizes in ([0, 0, 0], [1, 0, 9], [300, 5, 400], [2, 2, 2], [0, 399, 50])
    ]

    def work(group):
        sums = np.zeros_like(matrix)
        for nodes in (wanted[group.rank] for wanted in rounds):
            exchange = Exchange(nodes, group)
            fetched = exchange.fetch(matrix[group.rank :: SIZE].copy())
            assert (fetched == matrix[nodes]).all()
            for local, part in exchange.send_back(fetched * (group.rank + 1)):
                sums[local * SIZE + group.rank] += part
        return sums

    expected = np.zeros_like(matrix)
    for wanted in rounds:
        for rank, nodes in enumerate(wanted):
            expected[nodes] += matrix[nodes] * (rank + 1)
    np.testing.assert_array_equal(sum(on_workers(work)), expected)


def test_a_worker_that_has_ended_is_noticed():
    groups = on_workers(lambda group: group)
    del groups[1]
    with pytest.raises(DistError, match="has ended"):
        groups[0].sum(np.ones(2))


def test_workers_in_different_containers_share_nothing(monkeypatch):
    machines = iter("aab")
    monkeypatch.setattr(outboxes, "_machine", lambda: [next(machines)])
    assert on_workers(lambda group: group.outboxes) == [None] * SIZE


def test_parts_that_a_busy_pool_has_not_begun_are_done_by_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", 3)
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(threads, "_pool", lambda *_: pool)
        pool.submit((release := threading.Event()).wait, 60)
        found = threads.in_parts(lambda *span: (span, threading.get_ident()), 9, 1)
        release.set()
    assert found == [(span, threading.get_ident()) for span in ((0, 3), (3, 6), (6, 9))]
