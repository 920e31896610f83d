"""Embed every node: each stage once, in chunks, with its rows split across the workers."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes, offsets_from
from distgraph.nn.operands import Inputs
from distgraph.nn.rows import NodeRows, owned_nodes
from distgraph.nn.runner import Pass, Runner
from distgraph.sampling.client import ShardClient
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.planner import COUNTING_WALKS, Plan, plan_stage
from distgraph.sampling.queries import Degrees
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    Degree,
    Derived,
    Instances,
    Learned,
    Own,
    Stage,
    needed_stages,
    sources,
    unchanged,
)
from distgraph.store.spill import large_zeros

CHUNK_NUMBERS = 1 << 24
"""The numbers that one chunk may read. A node whose neighbours have more is a chunk alone."""
COPIES = 8
"""What a node's own arithmetic costs, as a multiple of the vectors that it reads."""
EDGE_NUMBERS = 4
WALKS_PER_FANOUT = 8


def stage_order(outputs: list[Stage]) -> Iterator[tuple[Stage, set[Stage]]]:
    """Each stage after its sources, with those of them that no later stage reads."""
    order = needed_stages(outputs, training=False)
    readers = Counter(source for stage in order for source in sources(stage, training=False))
    readers.update(outputs)
    for stage in reversed(order):
        readers.subtract(sources(stage, training=False))
        yield stage, {source for source in sources(stage, training=False) if not readers[source]}


class LayerWise:
    """Single steps read all neighbours. The far ends of a longer path can be all pairs of nodes,
    so a model that was trained on a sample of them gets a larger sample here."""

    def __init__(self, client: ShardClient, runner: Runner, fanout: int, key: int) -> None:
        self._client, self._runner, self._group, self._key = client, runner, runner.group, key
        self._walks = min(ALL, WALKS_PER_FANOUT * fanout)
        self._done: dict[Stage, NodeRows] = {}

    @torch.no_grad()
    def embed(self, outputs: Mapping[str, Stage]) -> dict[str, NodeRows]:
        """Collective."""
        for stage, finished in stage_order(list(outputs.values())):
            self._done[stage] = self._rows(stage)
            for source in finished:
                del self._done[source]
        return {name: self._done[stage] for name, stage in outputs.items()}

    def _rows(self, stage: Stage) -> NodeRows:
        count = self._client.count(stage.node_type)
        if stage.compute is unchanged and isinstance(stage.reads[0], Learned):
            return NodeRows(count, self._runner.tables[stage.name].weights, self._group)
        return NodeRows(count, self._run(stage, owned_nodes(count, self._group)), self._group)

    def _run(self, stage: Stage, nodes: Nodes) -> Floats:
        result, filled = None, 0
        for plan in self._plans(stage, nodes):
            below = {
                source: torch.from_numpy(self._done[source].fetch(wanted)).to(self._runner.device)
                for source, wanted in plan.nodes.items()
                if source is not stage
            }
            values = self._runner.compute(stage, Inputs(plan), below, Pass()).numpy(force=True)
            if result is None:
                result = large_zeros((len(nodes), *values.shape[1:]))
            result[filled : filled + len(values)] = values
            filled += len(values)
        assert result is not None
        return result

    def _plans(self, stage: Stage, nodes: Nodes) -> Iterator[Plan]:
        """As many on every worker, because they fetch rows from each other in step.

        A row is fetched once a chunk, however many of its edges lead there. So the size of a chunk
        follows the `share` of the most possible that the one before really had to fetch.
        """
        (own, fetched), start, share = map(offsets_from, self._costs(stage, nodes)), 0, 1.0

        def cost(stop: int) -> int:
            return int(own[stop] - own[start] + share * (fetched[stop] - fetched[start]))

        while True:
            stop = bisect(range(len(own)), CHUNK_NUMBERS, min(start + 2, len(own)), key=cost) - 1
            plan = plan_stage(self._client, stage, nodes[start:stop], self._walks, self._key)
            large = [s for s in plan.nodes if s is not stage and not self._is_small(s)]
            numbers = sum(len(plan.nodes[source]) * self._width(source) for source in large)
            found = min(1.0, numbers / max(1, fetched[stop] - fetched[start]))
            if numbers > 2 * CHUNK_NUMBERS and found > share and stop - start > 1:
                share = found
                continue
            yield plan
            start, share = stop, max(found, share / 2)
            if not self._group.sum(np.array([len(nodes) - start])).any():
                return

    def _costs(self, stage: Stage, nodes: Nodes) -> tuple[Array, Array]:
        """In numbers for each node: its arithmetic, and the most that it fetches."""
        cost = np.full(len(nodes), stage.width or 0, np.int64)
        fetched = np.zeros_like(cost)
        for source in set(sources(stage, training=False)):
            cost += COPIES * (self._width(source) - self._done[source].local.shape[-1])
        for read in stage.reads:
            if isinstance(read, Attributes | Learned | Derived):
                cost += COPIES * read.width // (16 if getattr(read, "sparse", False) else 1)
            elif isinstance(read, AttributeMean):
                cost += COPIES * (read.width + self._client.ask(Degrees(read.path[0]), nodes))
            elif isinstance(read, Instances):
                width = sum(self._width(source) for source in read.sources)
                cost += 2 * width * min(read.most, self._walks)
            elif isinstance(read, Degree):
                far_ends = self._client.count(read.path[-1].end) if len(read.path) > 1 else 1
                cost += far_ends if self._walks == ALL else COUNTING_WALKS * len(read.path)
            elif isinstance(read, Own | Along):
                rows, width = self._done[read.source], self._width(read.source)
                cost += COPIES * rows.local.shape[-1]
                ends = 1
                if isinstance(read, Along) and len(read.path) == 1:
                    ends = self._client.ask(Degrees(read.path[0]), nodes)
                elif isinstance(read, Along):
                    ends = min(self._walks, rows.count)
                cost += EDGE_NUMBERS * ends
                fetched += 0 if self._is_small(read.source) else width * ends
        return cost, fetched

    def _is_small(self, source: Stage) -> bool:
        return self._done[source].count * self._width(source) <= CHUNK_NUMBERS

    def _width(self, source: Stage) -> int:
        return math.prod(self._done[source].local.shape[1:])
