"""Writes a relation's CSR in both directions, its held-out rows and its labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distgraph.arrays import Offsets
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.crew import Crew, Desk
from distgraph.store.echoes import held_out_pairs, mark_echoes
from distgraph.store.edges import (
    HELD_OUT_TYPES,
    EdgePiece,
    Edges,
    entry_types,
    labelled_types,
    other_end,
)
from distgraph.store.manifest import RelationInfo
from distgraph.store.placement import Placement
from distgraph.store.scratch import Columns, Types
from distgraph.store.shuffle import (
    RowPlan,
    Run,
    gather,
    plan_rows,
    row_ranges,
    scatter,
    window_parts,
)
from distgraph.store.times import write_span
from distgraph.store.writer import write_batches, write_file

_POSITION_BITS = 16


def write_relation(
    crew: Crew, number: int, edges: Edges, placements: dict[str, Placement]
) -> tuple[RelationInfo, int]:
    """Also returns the number of echoes. The blocks of `edges` are used up."""
    if "split" in edges.optional_columns:
        crew.run(partial(_write_held_out, number, edges))
    if "label" in edges.optional_columns:
        crew.run(partial(_write_labels, number, edges))
    if span := edges.span:
        crew.run(lambda desk: write_span(desk.output / layout.time_span("edges", number), span))
    forward, reverse = (
        _Direction(number, edges, end, placements[edges.node_type(end)]) for end in ("src", "dst")
    )
    most_forward, (hidden, echoes) = forward.write(crew.part("forward"))
    most_reverse, _ = reverse.write(crew.part("reverse"))
    degrees = most_forward, most_reverse
    return RelationInfo(
        edges.relation, edges.count, degrees, edges.optional_columns, hidden
    ), echoes


def _write_held_out(number: int, edges: Edges, desk: Desk) -> None:
    length = sum(block.length for piece in edges.pieces for block in piece.held_out)
    batches = (batch for piece in edges.pieces for batch in piece.held_out_batches())
    write_batches(desk.output / layout.held_out(number), HELD_OUT_TYPES, length, batches)


def _write_labels(number: int, edges: Edges, desk: Desk) -> None:
    path, types = (
        desk.output / layout.labelled_edges(number),
        labelled_types(edges.optional_columns),
    )
    batches = (batch for piece in edges.pieces for batch in piece.batches())
    write_batches(path, types, edges.count, batches)
    if edges.classes is not None:
        write_file(desk.output / layout.edge_classes(number), {"class": edges.classes})


@dataclass(frozen=True)
class _Direction:
    number: int
    edges: Edges
    end: str
    """The end whose nodes are the rows."""
    placement: Placement

    def write(self, crew: Crew) -> tuple[int, list[int]]:
        """Returns the largest degree, and the numbers of hidden edges and of echoes among them."""
        plan, max_degree = crew.run(self._plan)
        scattered = crew.map(partial(self._scatter, plan), self.edges.pieces)
        runs = [run for entries, _ in scattered for run in entries]
        held_out = [run for _, pairs in scattered for run in pairs]
        if self.end == "dst":  # their last use, just before the disk is at its fullest
            self.edges.scratch.discard()
        shards = range(len(plan.shard_windows))
        counts = crew.map(partial(self._write_shard, plan, runs, held_out), shards)
        crew.scratch.discard()
        return max_degree, np.sum(counts, axis=0).tolist()

    @property
    def _types(self) -> Types:
        return entry_types(self.edges.optional_columns)

    def _folder(self, shard: int) -> str:
        return layout.adjacency(shard, self.number, self.end == "dst")

    def _plan(self, desk: Desk) -> tuple[RowPlan, int]:
        degrees = self.edges.degrees[self.end].read()["degree"]
        offsets = self.placement.write_offsets(lambda s: desk.output / self._folder(s), degrees)
        plan = plan_rows(offsets, self.placement.bounds, self._types, desk.scratch)
        return plan, int(degrees.max(initial=0))

    def _scatter(self, plan: RowPlan, desk: Desk, piece: EdgePiece) -> tuple[list[Run], list[Run]]:
        runs = []
        for batch in piece.batches():
            rows = self.placement.slots_of(batch.pop(self.end))
            batch["neighbour"] = batch.pop(other_end(self.end))
            batch.pop("label", None)
            runs.append(scatter(rows, batch, plan, desk.scratch))
        either_way = self.edges.relation.src == self.edges.relation.dst
        return runs, [
            scatter(self.placement.slots_of(own), {"neighbour": other}, plan, desk.scratch)
            for own, other in held_out_pairs(piece, self.end, either_way)
        ]

    def _write_shard(
        self, plan: RowPlan, runs: list[Run], held_out: list[Run], desk: Desk, shard: int
    ) -> list[int]:
        counts = [0, 0]

        def sorted_window(window: int) -> Columns:
            offsets, entries = gather(runs, plan, window, self._types)
            _sort_rows(offsets, entries)
            if held_out:
                mark_echoes(offsets, entries, window_parts(held_out, plan, window))
                counts[0] += int(np.count_nonzero(entries["split"] >= Split.VALID))
                counts[1] += int(np.count_nonzero(entries["split"] == Split.ECHO))
            return entries

        path = desk.output / self._folder(shard) / layout.ENTRIES
        windows = map(sorted_window, plan.shard_windows[shard])
        write_batches(path, self._types, plan.shard_entries[shard], windows)
        return counts


def _sort_rows(offsets: Offsets, columns: Columns) -> None:
    """Order each row by neighbour, in place. Parallel edges stay in table order."""
    for first, last in row_ranges(offsets, 1 << _POSITION_BITS):
        start, stop = offsets[first], offsets[last]
        # Row, neighbour and position share one key, as a plain sort is far faster than argsort.
        # A longer range is a single row, whose positions take over the row's bits.
        bits = max(_POSITION_BITS, int(stop - start).bit_length())
        lengths = np.diff(offsets[first : last + 1])
        keys = np.repeat((offsets[first:last] - start).astype(np.uint64) << 31, lengths)
        keys |= columns["neighbour"][start:stop].view(np.uint32)
        if (keys[1:] >= keys[:-1]).all():
            continue
        keys <<= bits
        keys |= np.arange(stop - start, dtype=np.uint64)
        keys.sort()
        order = (keys & np.uint64((1 << bits) - 1)).view(np.int64)
        for values in columns.values():
            values[start:stop] = values[start:stop][order]
