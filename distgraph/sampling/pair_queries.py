"""What shards can be asked about pairs of nodes. The shard that owns one end answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets, key_pairs, pair_keys
from distgraph.jit import kernel
from distgraph.sampling.compaction import compact
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.queries import Neighbours, StepQuery
from distgraph.sampling.ragged import Ragged, concatenate
from distgraph.sampling.shard import LocalShard, Part
from distgraph.sampling.view_lists import runs_of_rows
from distgraph.schema.graph import Step
from distgraph.store.buffers import read_only
from distgraph.store.spill import large_zeros

FEWEST_UNITED = 5
"""The steps between two types from which their union is worth its memory."""


@dataclass(frozen=True)
class Linked(StepQuery):
    """Whether each node has its `extra` as a neighbour."""

    def answer(self, shard: LocalShard, part: Part) -> Array:
        others, limits = np.asarray(part.extra), shard.limits(part, self.step)
        if limits is None:
            offsets, (neighbours, *_) = shard.adjacency(part.view, self.step)
            found = _contains(offsets, neighbours, part.rows, others)
        else:
            offsets, columns = shard.timed(part.view, self.step)
            found = first_times(offsets, *columns, part.rows, others) < limits
        if part.hidden.affects(self.step):
            hits = np.flatnonzero(found)
            found[hits] = ~part.hidden.covers(self.step, part.nodes[hits], others[hits])
        return found


@dataclass(frozen=True)
class Contacts:
    """The distinct other nodes that any of `steps`, all between the same two types, lead to."""

    steps: tuple[Step, ...]

    @property
    def node_type(self) -> str:
        return self.steps[0].start

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        hides = any(map(part.hidden.affects, self.steps))
        if not hides and (union := self.union(shard, part)):
            return union.lists.take(part.rows)
        return self._united(shard, part)

    def union(self, shard: LocalShard, part: Part) -> "_Union | None":
        """The contacts of all the shard's rows, with nothing hidden. They are kept only once
        requests have been about more rows than that, so a few never pay for the whole graph."""
        if len(self.steps) < FEWEST_UNITED or part.hidden.horizon is not None:
            return None
        # One for each two types: an explanation asks about all steps but one, for each in turn.
        key = _Union, part.view, self.node_type, self.steps[0].end
        steps, asked, union = shard.kept.get(key, ((), 0, None))
        asked, union = (asked, union) if steps == self.steps else (0, None)
        if union is None and (asked := asked + len(part.rows)) > len(
            shard.stored(self.steps[0]).offsets
        ):
            union = self._list_all(shard, part)
        shard.kept[key] = self.steps, asked, union
        return union

    def _list_all(self, shard: LocalShard, part: Part) -> "_Union":
        entries: Any = sum(shard.adjacency(part.view, step).offsets for step in self.steps)
        members, offsets = shard.members(self.node_type), np.zeros_like(entries)
        contacts, ascending = (large_zeros((entries[-1],), np.int32) for _ in range(2))
        for first, last in runs_of_rows(entries):
            rows = np.arange(first, last, dtype=np.int32)
            run = part._replace(rows=rows, nodes=members[rows], hidden=Hidden())
            own, (found,) = self._united(shard, run)
            offsets[first : last + 1] = offsets[first] + own
            span = slice(offsets[first], offsets[last])
            contacts[span] = found
            ascending[span] = key_pairs(np.sort(pair_keys(np.repeat(rows, np.diff(own)), found)))[1]
        return _Union(Ragged(read_only(offsets), (contacts,)), read_only(ascending))

    def _united(self, shard: LocalShard, part: Part) -> Ragged:
        stacked = concatenate([Neighbours(step).answer(shard, part) for step in self.steps])
        end = self.steps[0].end
        selves = part.nodes if end == self.node_type else np.full(len(part.nodes), -1, np.int32)
        seen_by = np.zeros(shard.store.node_info(end).count, np.int32)
        offsets, contacts = _unite(stacked.offsets, stacked.columns[0], selves, seen_by)
        return Ragged(offsets, (contacts,))


class _Union(NamedTuple):
    lists: Ragged
    """In the order in which the steps meet them, on which the bits of sums over them depend."""
    ascending: Nodes


@dataclass(frozen=True)
class LinkedBy:
    """[pairs, steps]: whether each of the steps leads from a node to its `extra`."""

    contacts: Contacts

    @property
    def node_type(self) -> str:
        return self.contacts.node_type

    def answer(self, shard: LocalShard, part: Part) -> Array:
        steps, others = self.contacts.steps, np.asarray(part.extra)
        linked, possible = np.zeros((len(others), len(steps)), np.bool_), np.arange(len(others))
        # Most pairs are no contacts, which one search tells for all the steps.
        if union := self.contacts.union(shard, part):
            near = _contains(union.lists.offsets, union.ascending, part.rows, others)
            possible = np.flatnonzero(near | (part.nodes == others))
        rows, nodes, others = part.rows[possible], part.nodes[possible], others[possible]
        part = part._replace(rows=rows, nodes=nodes, extra=others)
        linked[possible] = np.array([Linked(step).answer(shard, part) for step in steps]).T
        return linked


@dataclass(frozen=True)
class ContactCounts:
    contacts: Contacts

    @property
    def node_type(self) -> str:
        return self.contacts.node_type

    def answer(self, shard: LocalShard, part: Part) -> Array:
        return np.diff(self.contacts.answer(shard, part).offsets)


@dataclass(frozen=True)
class Overlap(ContactCounts):
    """Each node's contacts against row `extra` of `lists`, which has nodes and their degrees.

    [pairs, 4]: the node's contacts, the shared ones, and the sums of 1 / log(degree) and of
    1 / degree over the shared ones. A hub's list stays on its shard and is read once.
    """

    lists: Ragged

    def answer(self, shard: LocalShard, part: Part) -> Floats:
        nodes, slots = compact(part.nodes, shard.store.node_info(self.node_type).count)
        rows = np.empty(len(nodes), np.int32)
        rows[slots] = part.rows
        offsets, (contacts,) = self.contacts.answer(shard, part._replace(rows=rows, nodes=nodes))
        their_offsets, (theirs, degrees) = self.lists
        marked = np.zeros(shard.store.node_info(self.contacts.steps[0].end).count, np.bool_)
        weights = 1 / np.stack([np.log(degrees.clip(min=2)), degrees.clip(min=1)], axis=1)
        order = np.sort(pair_keys(slots, np.arange(len(slots))))
        return _overlap(
            offsets, contacts, their_offsets, theirs, weights, order, part.extra, marked
        )


@kernel
def _contains(offsets: Offsets, neighbours: Nodes, rows: Nodes, others: Nodes) -> Array:
    found = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        low = offsets[rows[i]]
        size = offsets[rows[i] + 1] - low
        if size:
            while size > 1:
                half = size >> 1
                low += half * (neighbours[np.uint64(low + half)] <= others[i])
                size -= half
            found[i] = neighbours[np.uint64(low)] == others[i]
    return found


@kernel
def first_times(
    offsets: Offsets, neighbours: Nodes, times: Array, rows: Nodes, others: Nodes
) -> Array:
    """When each row first had its other as a neighbour; infinity for never."""
    first = np.full(len(rows), np.inf)
    for i in range(len(rows)):
        start, stop = offsets[rows[i]], offsets[rows[i] + 1]
        entry = start + np.searchsorted(neighbours[start:stop], others[i])
        while entry < stop and neighbours[entry] == others[i]:
            first[i] = min(first[i], times[entry])
            entry += 1
    return first


@kernel
def _unite(
    stacked: Offsets, entries: Nodes, selves: Nodes, seen_by: Nodes
) -> tuple[Offsets, Nodes]:
    """`stacked` has all the nodes' rows for one step, then for the next."""
    offsets, united = np.zeros(len(selves) + 1, np.int64), np.empty(len(entries), np.int32)
    size = 0
    for node in range(len(selves)):
        if selves[node] >= 0:
            seen_by[selves[node]] = node + 1
        for row in range(node, len(stacked) - 1, len(selves)):
            for entry in range(np.uint64(stacked[row]), np.uint64(stacked[row + 1])):
                united[np.uint64(size)] = other = entries[entry]
                size += seen_by[np.uint64(other)] != node + 1
                seen_by[np.uint64(other)] = node + 1
        offsets[node + 1] = size
    return offsets, united[:size]


@kernel
def _overlap(
    offsets: Offsets,
    contacts: Nodes,
    their_offsets: Offsets,
    theirs: Nodes,
    weights: Array,
    order: Array,
    their_rows: Nodes,
    marked: Array,
) -> Floats:
    """`order` has (row, pair) keys, ascending, so that each row is marked once."""
    counts, own = np.empty((len(order), 4), np.float32), contacts[:0]
    current = -1
    for key in order:
        row, pair = key >> 32, key & 0xFFFFFFFF
        if row != current:
            for contact in own:
                marked[np.uint64(contact)] = False
            own, current = contacts[offsets[row] : offsets[row + 1]], row
            for contact in own:
                marked[np.uint64(contact)] = True
        shared, adamic_adar, allocation = 0, 0.0, 0.0
        first, last = their_offsets[their_rows[pair]], their_offsets[their_rows[pair] + 1]
        for entry in range(np.uint64(first), np.uint64(last)):
            if marked[np.uint64(theirs[entry])]:
                shared += 1
                adamic_adar += weights[entry, 0]
                allocation += weights[entry, 1]
        counts[pair, 0], counts[pair, 1] = len(own), shared
        counts[pair, 2], counts[pair, 3] = adamic_adar, allocation
    return counts
