"""Writes one node type's features, sparse or dense."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, offsets_from
from distgraph.store import layout
from distgraph.store.fingerprint import Fingerprint
from distgraph.store.grouping import row_ranges
from distgraph.store.placement import Placement
from distgraph.store.scaling import DenseScaling, SparseScaling
from distgraph.store.scratch import Scratch, Spool
from distgraph.store.writer import ShardedColumns

SPARSE_DENSITY = 0.1
SPARSE_WIDTH = 32
"""Narrower rows are dense: they fill two cache lines at most, and offsets would save nothing."""


@dataclass(frozen=True)
class FeatureWriter:
    folders: list[Path]
    """One a shard."""
    scaling_file: Path
    width: int
    nodes: Nodes
    """The node of each table row."""
    placement: Placement
    scratch: Scratch
    fingerprint: Fingerprint

    def write(self, blocks: Callable[[], Iterator[Floats]]) -> bool:
        """`blocks` reads [rows, width] arrays in table order. Returns whether they are sparse."""
        self.fingerprint.add("feature rows", self.nodes)
        sparse = self.width >= SPARSE_WIDTH and self._try_sparse(blocks())
        if not sparse:
            self._write_dense(blocks())
        return sparse

    def _try_sparse(self, blocks: Iterator[Floats]) -> bool:
        """Gives up at the first non-zero too many, so dense tables are read only 1.1 times."""
        spool = self.scratch.spool({"column": np.int32, "value": np.float32})
        scaling, lengths = SparseScaling(self.width), []
        try:
            for block in blocks:
                positions = np.flatnonzero(block != 0)
                if spool.length + len(positions) > SPARSE_DENSITY * len(self.nodes) * self.width:
                    return False
                bounds = np.arange(len(block) + 1) * self.width
                lengths.append(np.diff(np.searchsorted(positions, bounds)))
                columns = positions - np.repeat(bounds[:-1], lengths[-1])
                values = block.ravel()[positions]
                spool.append({"column": columns, "value": values})
                scaling.add(columns, values)
            self._write_sparse(spool, np.concatenate(lengths))
            scaling.write(self.scaling_file)
            return True
        finally:
            spool.discard()

    def _write_sparse(self, spool: Spool, lengths: Array) -> None:
        self.fingerprint.add("feature lengths", lengths)
        by_node = np.empty_like(lengths)
        by_node[self.nodes] = lengths
        target = self.placement.write_offsets(self.folders, by_node)
        source = offsets_from(lengths)
        with ShardedColumns(self._paths(), spool.types, target[self.placement.bounds]) as files:
            for first, last in row_ranges(source, self.scratch.batch_values):
                order, runs = self._runs(first, last)
                sizes = lengths[first:last][order]
                bounds = offsets_from(sizes)
                moves = source[first:last][order] - source[first] - bounds[:-1]
                picks = np.repeat(moves, sizes) + np.arange(bounds[-1])
                entries = {}
                for name in spool.types:
                    values = spool.read(name, source[first], source[last])
                    self.fingerprint.add(f"feature {name}", values)
                    entries[name] = values[picks]
                for slot, start, stop in runs:
                    run = slice(bounds[start], bounds[stop])
                    files.write(int(target[slot]), {name: entries[name][run] for name in entries})

    def _write_dense(self, blocks: Iterator[Floats]) -> None:
        scaling, first = DenseScaling(self.width), 0
        bounds = self.placement.bounds * self.width
        with ShardedColumns(self._paths(), {"value": np.float32}, bounds) as files:
            for block in blocks:
                scaling.add(block)
                self.fingerprint.add("dense features", block)
                order, runs = self._runs(first, first + len(block))
                ordered = block.take(order, axis=0)
                for slot, start, stop in runs:
                    files.write(slot * self.width, {"value": ordered[start:stop].ravel()})
                first += len(block)
        scaling.write(self.scaling_file)

    def _runs(self, first: int, last: int) -> tuple[Array, list[tuple[int, int, int]]]:
        """Orders table rows [first, last) by slot, and finds runs (slot, start, stop) in that."""
        slots = self.placement.slot[self.nodes[first:last]]
        order = np.argsort(slots)
        slots = slots[order]
        breaks = [0, *(np.flatnonzero(np.diff(slots) != 1) + 1).tolist(), len(slots)]
        return order, [(int(slots[a]), a, b) for a, b in itertools.pairwise(breaks)]

    def _paths(self) -> list[Path]:
        return [folder / layout.ENTRIES for folder in self.folders]
