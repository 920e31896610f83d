"""Embed every node: each stage once, in chunks, with its rows split across the workers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from distgraph.arrays import Floats, Nodes
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.rows import NodeRows, owned_nodes, take_rows
from distgraph.nn.runner import Runner, as_features
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact_together
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.planner import fetch_reads
from distgraph.sampling.queries import Degrees
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    BatchMean,
    Derived,
    Learned,
    Own,
    Read,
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
            count = self._client.count(stage.node_type)
            self._done[stage] = NodeRows(count, self._run(stage), self._group)
            for source in finished:
                del self._done[source]
        return {name: self._done[stage] for name, stage in outputs.items()}

    def _run(self, stage: Stage) -> Floats:
        if stage.compute is unchanged and isinstance(stage.reads[0], Learned):
            return self._runner.tables[stage.name].weights
        nodes = owned_nodes(self._client.count(stage.node_type), self._group)
        result, filled = None, 0
        for chunk in self._chunks(stage, nodes):
            fetched = fetch_reads(self._client, {stage: chunk}, ALL, self._walks, self._key)
            fetched |= self._neighbourhoods(fetched)
            arguments = [self._read(stage, read, chunk, fetched.get(read)) for read in stage.reads]
            context = Context.of(stage, chunk, None, self._runner.watcher)
            values = stage.compute(context, *arguments).numpy(force=True)
            if result is None:
                result = large_zeros((len(nodes), *values.shape[1:]))
            result[filled : filled + len(chunk)] = values
            filled += len(chunk)
        assert result is not None
        return result

    def _chunks(self, stage: Stage, nodes: Nodes) -> list[Nodes]:
        """As many on every worker, because they fetch rows from each other in step."""
        cost = np.zeros(len(nodes), np.int64)
        for read in stage.reads:
            if isinstance(read, Attributes | Learned | Derived):
                cost += COPIES * read.width // (16 if getattr(read, "sparse", False) else 1)
            elif isinstance(read, AttributeMean):
                cost += COPIES * (read.width + self._client.ask(Degrees(read.path[0]), nodes))
            elif isinstance(read, Own | Along):
                rows = self._done[read.source]
                width = math.prod(rows.local.shape[1:])
                cost += COPIES * width
                # Rows are fetched once a chunk, so a small source costs only its edges.
                width = 4 if rows.count * width <= CHUNK_NUMBERS else width
                if isinstance(read, Along) and len(read.path) == 1:
                    cost += width * self._client.ask(Degrees(read.path[0]), nodes)
                elif isinstance(read, Along):
                    cost += width * min(self._walks, rows.count)
        pieces = np.split(nodes, np.flatnonzero(np.diff(np.cumsum(cost) // CHUNK_NUMBERS)) + 1)
        return pieces + [nodes[:0]] * (max(self._group.gather(len(pieces))) - len(pieces))

    def _neighbourhoods(self, fetched: Mapping[Read, Any]) -> dict[Read, Any]:
        """As in training, reads of one source share its rows."""
        found: dict[Read, Neighbourhood] = {}
        along = [read for read in fetched if isinstance(read, Along)]
        for source in dict.fromkeys(read.source for read in along):
            reads, rows = [read for read in along if read.source is source], self._done[source]
            nodes, slots = compact_together(
                [fetched[read].columns[0] for read in reads], rows.count
            )
            values = torch.from_numpy(rows.fetch(nodes)).to(self._runner.device)
            for read, columns in zip(reads, slots, strict=True):
                links = SparseMatrix(fetched[read].offsets, columns, len(nodes))
                found[read] = Neighbourhood(nodes, values, links)
        return found

    def _read(self, stage: Stage, read: Read, nodes: Nodes, fetched: Any) -> Any:
        match read:
            case Attributes() | AttributeMean():
                return self._runner.to_device(as_features(read, fetched))
            case Learned():
                return self._own_rows(self._runner.tables[stage.name].weights, nodes)
            case Derived():
                return self._own_rows(self._runner.derived[read][stage.node_type].local, nodes)
            case Own(source=source):
                return self._own_rows(self._done[source].local, nodes)
            case Along():
                return fetched
            case BatchMean():
                return None

    def _own_rows(self, local: Floats, nodes: Nodes) -> torch.Tensor:
        return torch.from_numpy(take_rows(local, nodes // self._group.size)).to(self._runner.device)
