"""Rows between the workers of one machine, with threads for workers."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.distributed import DistError

from distgraph.nn import outboxes
from distgraph.nn.group import Group
from distgraph.nn.outboxes import Outboxes
from distgraph.nn.rows import Exchange
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.table import Pace, Table
from distgraph.sampling.stages import Learned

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
def test_rows_are_fetched_and_summed_as_boxes_grow(width):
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
            local, parts = exchange.send_back(fetched * (group.rank + 1))
            sums[local * SIZE + group.rank] += parts.read()
        return sums

    expected = np.zeros_like(matrix)
    for wanted in rounds:
        for rank, nodes in enumerate(wanted):
            expected[nodes] += matrix[nodes] * (rank + 1)
    np.testing.assert_array_equal(sum(on_workers(work)), expected)


@pytest.mark.parametrize("workers", [1, SIZE])
@pytest.mark.parametrize("width", [5, 64, 134])
def test_a_pooled_table_learns_as_sparse_adam_does(workers, width):
    random, read = np.random.default_rng(width), Learned(width, 1.0)

    def batch(entries):
        nodes, columns = np.unique(random.integers(60, size=entries), return_inverse=True)
        offsets = np.array([0, 0, *np.sort(random.integers(entries + 1, size=7)), entries])
        pool = SparseMatrix(offsets, columns.astype(np.int32), len(nodes))
        # Gradients are large, since the two differ in where they add epsilon.
        return (
            nodes.astype(np.int32),
            pool,
            torch.from_numpy(random.normal(0, 1e4, (9, width))).float(),
        )

    steps = [[batch(n) for n in sizes[:workers]] for sizes in ([40, 0, 9], [0, 70, 1], [90, 5, 30])]

    def work(group):
        table, means = Table("node", 60, read, 3, group), []
        for step, batches in enumerate(steps, 1):
            nodes, pool, flow = batches[group.rank]
            exchange = Exchange(nodes, group)
            means.append(exchange.fetch_pooled(table.weights, pool))
            table.update_pooled(exchange, pool, flow, Pace(step, 0.1, 0))
        return table.weights, means

    found = on_workers(work) if workers > 1 else [work(Group())]
    start = torch.from_numpy(Table("node", 60, read, 3, Group()).weights)
    bags = torch.nn.EmbeddingBag.from_pretrained(start, freeze=False, sparse=True)
    adam = torch.optim.SparseAdam(bags.parameters(), 0.1, eps=1e-12)
    for step, batches in enumerate(steps):
        for (nodes, pool, flow), (_, ours) in zip(batches, found, strict=True):
            means = bags(torch.tensor(nodes[pool.columns]).long(), torch.tensor(pool.offsets[:-1]))
            np.testing.assert_allclose(ours[step], means.detach(), atol=1e-4)
            means.backward(flow / workers)
        adam.step()
        adam.zero_grad()
    for rank, (weights, _) in enumerate(found):
        np.testing.assert_allclose(weights, bags.weight.detach()[rank::workers], atol=1e-4)


def test_a_worker_that_has_ended_is_noticed():
    groups = on_workers(lambda group: group)
    del groups[1]
    with pytest.raises(DistError, match="has ended"):
        groups[0].sum(np.ones(2))


def test_workers_in_different_containers_share_nothing(monkeypatch):
    machines = iter("aab")
    monkeypatch.setattr(outboxes, "_machine", lambda: [next(machines)])
    assert on_workers(lambda group: group.outboxes) == [None] * SIZE
