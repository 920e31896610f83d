"""All relations as one undirected graph, over nodes numbered type after type."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distgraph.arrays import offsets_from
from distgraph.partition.level import UNIT_STRENGTHS, Span
from distgraph.store.crew import Crew, Desk
from distgraph.store.edges import Edges, other_end
from distgraph.store.scratch import Block, Scratch
from distgraph.store.shuffle import RowPlan, Run, gather, plan_rows, row_ranges, scatter

_TYPES = {"neighbour": np.uint32}


@dataclass(frozen=True)
class Window:
    """The neighbour lists of consecutive nodes, in scratch."""

    offsets: Block
    neighbours: Block

    def copied_to(self, scratch: Scratch) -> "Window":
        return Window(scratch.put(self.offsets.read()), scratch.put(self.neighbours.read()))


def spans_of(windows: Sequence[Window], entries: int) -> Iterator[Span]:
    node = entry = 0
    for window in windows:
        offsets = window.offsets.read()["offset"]
        for first, last in row_ranges(offsets, entries):
            lists = window.neighbours.read(start=offsets[first], stop=offsets[last])["neighbour"]
            yield Span(node + first, offsets[first : last + 1] + entry, lists, UNIT_STRENGTHS)
        node, entry = node + len(offsets) - 1, entry + window.neighbours.length


def write_neighbours(
    crew: Crew, counts: Mapping[str, int], relations: Sequence[Edges]
) -> list[Window]:
    """A node's neighbours are ordered by relation, direction and row, whatever the budget."""
    first_node = dict(
        zip(counts, offsets_from(np.array([*counts.values()])).tolist(), strict=False)
    )
    windows, shuffling = [], crew.part("runs")
    for name, count in counts.items():
        ends = [(e, end) for e in relations for end in e.degrees if e.node_type(end) == name]
        plan = shuffling.run(partial(_plan, count, [edges.degrees[end] for edges, end in ends]))
        blocks = [
            (block, end, first_node[edges.node_type(other_end(end))])
            for edges, end in ends
            for piece in edges.pieces
            for block in piece.blocks
        ]
        runs = shuffling.map(partial(_scatter, plan), blocks)
        windows += crew.map(partial(_gather, plan, runs), plan.shard_windows[0])
        shuffling.scratch.discard()
    return windows


def _plan(count: int, degrees: list[Block], desk: Desk) -> RowPlan:
    total = np.zeros(count, np.int64)
    for block in degrees:
        total += block.read()["degree"]
    return plan_rows(offsets_from(total), np.array([0, count]), _TYPES, desk.scratch)


def _scatter(plan: RowPlan, desk: Desk, edges: tuple[Block, str, int]) -> Run:
    block, end, first_neighbour = edges
    batch = block.read("src", "dst")
    neighbours = batch[other_end(end)].view(np.uint32) + np.uint32(first_neighbour)
    return scatter(batch[end], {"neighbour": neighbours}, plan, desk.scratch)


def _gather(plan: RowPlan, runs: list[Run], desk: Desk, window: int) -> Window:
    offsets, entries = gather(runs, plan, window, _TYPES)
    return Window(desk.scratch.put({"offset": offsets}), desk.scratch.put(entries))
