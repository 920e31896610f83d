"""Derive a shard's neighbour lists in a view.

A shard holds all its nodes' edges in both directions, so this needs nothing from other shards.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from distgraph.arrays import Array, Nodes, key_pairs, offsets_from, pair_keys, sole_holders
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.splits import EdgeSplit
from distgraph.sampling.view import View
from distgraph.schema.graph import Split, Step
from distgraph.store.buffers import read_only
from distgraph.store.reader import Store
from distgraph.store.spill import large_zeros
from distgraph.store.times import edge_times, has_timed_end, is_timed

ENTRIES_AT_ONCE = 1 << 21
SEVERAL, DRAWN = -1, -2


class Stored(NamedTuple):
    """An adjacency as it is on disk."""

    offsets: Array
    neighbours: Nodes
    split: Array | None
    weights: Array | None
    times: Array | None = None


class Entries(NamedTuple):
    keys: Array
    """Pair keys of (row, neighbour)."""
    roles: Array
    at_hidden: Array
    weights: Array
    times: Array
    """Empty, unless the view needs them."""


class Held(NamedTuple):
    """The pairs that a group of relations holds out."""

    keys: Array
    """Ascending pair keys of (row, neighbour)."""
    holders: Array
    """For each, the number of the relation that does, or DRAWN or SEVERAL."""

    def by_others(self, keys: Array, own: int) -> Array:
        places = np.searchsorted(self.keys, keys)
        return (self.keys[places] == keys) & (self.holders[places] != own)


class Source(Protocol):
    """What is needed of a shard."""

    store: Store
    kept: dict[Hashable, Any]

    def stored(self, step: Step) -> Stored: ...


def is_as_stored(store: Store, view: View, step: Step) -> bool:
    if step.relation in view.undirected:
        return False
    if view.before not in (None, np.inf) and is_timed(store, step.relation):
        return False
    if view.carries == "time" and has_timed_end(store, step.relation):
        return False
    split = any(_is_split(store, view, other) for other in view.parallel_steps(step))
    hiding = {step.start, step.end} & view.inductive
    return view.edges == "all" or (view.edges in ("training", "revealed") and not (split or hiding))


def derive_lists(shard: Source, view: View, step: Step, members: Nodes) -> Ragged:
    """Ascending neighbours and, where the relation has them, what the view carries."""
    store, stored = shard.store, shard.stored
    sides = [step, step.back()] if step.relation in view.undirected else [step]
    timed = (view.before is not None or view.carries == "time") and is_timed(store, step.relation)
    held = _held_elsewhere(shard, view, step, members)
    most = sum(len(stored(side).neighbours) for side in sides)
    kinds: list[type] = [np.int32]
    if view.carries == "time":
        kinds += [np.float64] * timed
    elif stored(step).weights is not None:
        kinds += [np.float32]
    offsets, columns = (
        np.zeros(len(members) + 1, np.int64),
        [large_zeros((most,), k) for k in kinds],
    )
    for first, last, pieces in _read(shard, view, sides, members, timed=timed):
        found = Entries(*map(np.concatenate, zip(*pieces, strict=True)))
        keep = _selected(found, view)
        if held:
            keep &= ~held.by_others(found.keys, _holder(store, view, step))
        if timed and view.before is not None:
            keep &= found.times < view.before
        values = found.times if timed and view.carries == "time" else found.weights
        keys, values = found.keys[keep], values[keep]
        if len(sides) > 1 and timed:
            keys, values = keep_earliest(keys, values, found.times[keep])
        elif len(sides) > 1:
            keys, values = _merge_directions(keys, values)
        rows, neighbours = key_pairs(keys)
        counts = np.bincount(rows - first, minlength=last - first)
        offsets[first : last + 1] = offsets[first] + offsets_from(counts)
        for column, part in zip(columns, (neighbours, values), strict=False):
            column[offsets[first] : offsets[last]] = part
    return Ragged(read_only(offsets), tuple(read_only(c[: offsets[-1]]) for c in columns))


def runs_of_rows(offsets: Any) -> Iterator[tuple[int, int]]:
    """Their bounds. Each has about ENTRIES_AT_ONCE entries."""
    cuts = np.flatnonzero(np.diff(offsets // ENTRIES_AT_ONCE))
    return pairwise([0, *cuts[cuts > 0].tolist(), len(offsets) - 1])


def _read(
    shard: Source, view: View, steps: Sequence[Step], members: Nodes, *, timed: bool = False
) -> Iterator[tuple[int, int, list[Entries]]]:
    """Run by run of rows: its bounds, and each step's entries in it."""
    store, stored = shard.store, {step: shard.stored(step) for step in steps}
    splits = {step: EdgeSplit(store, view, step) for step in steps}

    def entries(step: Step, first: int, last: int) -> Entries:
        offsets, neighbours, split, weights, times = stored[step]
        span = slice(offsets[first], offsets[last])
        rows = np.repeat(np.arange(first, last), np.diff(offsets[first : last + 1]))
        own, other = members[rows], neighbours[span]
        if step.relation in view.drawn:
            roles = splits[step].drawn(own, other)
        else:
            roles = np.zeros(len(rows), np.int8) if split is None else split[span]
        weight = np.ones(len(rows), np.float32) if weights is None else weights[span]
        time = np.empty(0)
        if timed:
            ends = (step.start, own), (step.end, other)
            time = edge_times(store, ends, None if times is None else times[span])
        at_hidden = splits[step].touches_hidden(own, other)
        return Entries(pair_keys(rows, other), roles, at_hidden, weight, time)

    for first, last in runs_of_rows(sum(each.offsets for each in stored.values())):
        yield first, last, [entries(step, first, last) for step in steps]


def _held_elsewhere(shard: Source, view: View, step: Step, members: Nodes) -> Held | None:
    """None unless another holder of the step's group takes pairs from it. They are listed once
    for the whole group, since a list for each relation would cost the square of their number."""
    store = shard.store
    steps = tuple(other for other in view.parallel_steps(step) if _is_split(store, view, other))
    holders = [_holder(store, view, other) for other in steps]
    if view.edges not in ("training", "revealed") or set(holders) <= {_holder(store, view, step)}:
        return None
    if (key := (Held, view, steps)) not in shard.kept:
        # The last key is above all others, so that any search ends at an entry.
        runs = [_held(pieces, holders) for _, _, pieces in _read(shard, view, steps, members)]
        runs.append(Held(np.array([np.iinfo(np.int64).max]), np.array([SEVERAL], np.int32)))
        shard.kept[key] = Held(*map(np.concatenate, zip(*runs, strict=True)))
    return shard.kept[key]


def _held(pieces: Sequence[Entries], holders: Sequence[int]) -> Held:
    each = [piece.keys[np.isin(piece.roles, (Split.VALID, Split.TEST))] for piece in pieces]
    return Held(*sole_holders(each, holders))


def _holder(store: Store, view: View, step: Step) -> int:
    """A holder takes nothing from itself. The build has already marked the echoes within a relation
    whose table gives the split, and a group's drawn relations give a pair the same role."""
    return DRAWN if step.relation in view.drawn else store.relation[step.relation]


def _is_split(store: Store, view: View, step: Step) -> bool:
    return step.relation in view.drawn or store.relation_info(step.relation).held_out > 0


def _selected(entries: Entries, view: View) -> Array:
    roles = entries.roles
    if view.edges in ("valid", "test"):
        return roles == Split[view.edges.upper()]
    if view.edges == "all":
        return np.ones(len(roles), np.bool_)
    kept = (roles <= Split.TRAIN) | ((roles == Split.ECHO) & view.keep_echoes)
    return kept if view.edges == "revealed" else kept & ~entries.at_hidden


def _merge_directions(keys: Array, weights: Array) -> tuple[Array, Array]:
    """Rows for the same pair are one undirected edge, with the largest of their weights."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[starts]], np.maximum.reduceat(weights[order], starts)


def keep_earliest(keys: Array, values: Array, times: Array) -> tuple[Array, Array]:
    """The same where time matters: a later row must not change an earlier edge's weight."""
    order = np.lexsort((-values, times, keys))
    firsts = order[np.diff(keys[order], prepend=-1) != 0]
    return keys[firsts], values[firsts]
