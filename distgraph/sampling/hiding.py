"""What one batch must not see: its target edges, later edges, and part of new nodes' edges."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets, offsets_from, pair_keys
from distgraph.jit import kernel
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.keys import derive_key, pair_uniforms, uniforms
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.splits import TESTED_AT_HIDDEN
from distgraph.sampling.view import View
from distgraph.schema.graph import Relation, Step


@dataclass(frozen=True)
class Newcomers:
    """The nodes that one training step treats as new, as hidden nodes will be in the test."""

    key: int
    view: View

    def among(self, node_type: str, nodes: Nodes) -> Array:
        rate = self.view.hidden_fraction if node_type in self.view.inductive else 0
        return uniforms(derive_key(self.key, "new", node_type), nodes) < rate

    def lack(self, step: Step, nodes: Nodes, others: Nodes) -> Array:
        """Which of these edges they have yet to make."""
        lacking = self.among(step.start, nodes) | self.among(step.end, others)
        key = derive_key(self.key, "lacking", self.view.group_of(step.relation)[0])
        lacking[lacking] = pair_uniforms(key, nodes[lacking], others[lacking]) < TESTED_AT_HIDDEN
        return lacking


@dataclass(frozen=True)
class Hidden:
    pairs: Mapping[Step, Array] = field(default_factory=dict)
    """By step, ascending pair keys."""
    newcomers: Newcomers | None = None
    horizon: Horizon | None = None
    """It takes the place of the view's `before`, and acts before any draw."""

    def affects(self, step: Step) -> bool:
        """Whether edges are to be dropped after the draw."""
        return step in self.pairs or self.newcomers is not None

    def covers(self, step: Step, nodes: Nodes, others: Nodes) -> Array:
        hidden, keys = self.pairs.get(step, np.empty(0, np.int64)), pair_keys(nodes, others)
        hidden = hidden if len(hidden) else np.array([-1])
        covered = hidden.take(np.searchsorted(hidden, keys), mode="clip") == keys
        return covered | self.newcomers.lack(step, nodes, others) if self.newcomers else covered

    def touches(self, step: Step, nodes: Nodes) -> Array:
        """The nodes that may lose edges."""
        hidden, first = self.pairs.get(step, np.empty(0, np.int64)), nodes.astype(np.int64) << 32
        lose = np.searchsorted(hidden, first) < np.searchsorted(hidden, first + (1 << 32))
        return lose | (self.newcomers is not None)

    def drop_from(self, lists: Ragged, step: Step, nodes: Nodes, universe: int) -> Ragged:
        """`lists` has a row for each of `nodes`, and is changed in place."""
        offsets, (neighbours,) = lists
        if step in self.pairs:
            starts = np.searchsorted(self.pairs[step], nodes.astype(np.int64) << 32)
            _drop(
                offsets, neighbours, nodes, self.pairs[step], starts, np.zeros(universe, np.bool_)
            )
            neighbours = neighbours[: offsets[-1]]
        if self.newcomers:
            kept = ~self.newcomers.lack(step, np.repeat(nodes, np.diff(offsets)), neighbours)
            offsets, neighbours = offsets_from(kept)[offsets], neighbours[kept]
        return Ragged(offsets, (neighbours,))


def hide(
    view: View, targets: Mapping[Relation, tuple[Nodes, Nodes]], newcomers: Newcomers | None = None
) -> Hidden:
    """Hide (src, dst) pairs from their relations and groups, in both directions."""
    parts: dict[tuple[Relation, str], tuple[Step, list[Array]]] = {}
    for relation, (src, dst) in targets.items():
        for reverse, keys in ((False, pair_keys(src, dst)), (True, pair_keys(dst, src))):
            step = Step(relation, reverse)
            parts.setdefault((view.group_of(relation)[0], step.start), (step, []))[1].append(keys)
    pairs: dict[Step, Array] = {}
    for step, pieces in parts.values():
        pairs |= dict.fromkeys(view.parallel_steps(step), np.sort(np.concatenate(pieces)))
    return Hidden(pairs, newcomers)


@kernel
def _drop(
    offsets: Offsets, neighbours: Nodes, nodes: Nodes, hidden: Array, starts: Array, marked: Array
) -> None:
    out = start = 0
    for row in range(len(nodes)):
        last = starts[row]
        while last < len(hidden) and hidden[last] >> 32 == nodes[row]:
            marked[hidden[last] & 0xFFFFFFFF] = True
            last += 1
        for entry in range(np.uint64(start), np.uint64(offsets[row + 1])):
            neighbour = neighbours[entry]
            neighbours[np.uint64(out)] = neighbour
            out += not marked[np.uint64(neighbour)]
        for position in range(starts[row], last):
            marked[hidden[position] & 0xFFFFFFFF] = False
        start, offsets[row + 1] = offsets[row + 1], out
