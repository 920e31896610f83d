"""Derive a shard's neighbour lists in a view.

A shard holds all its nodes' edges in both directions, so this needs nothing from other shards.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Nodes, key_pairs, offsets_from, pair_keys
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.splits import EdgeSplit
from distgraph.sampling.view import View
from distgraph.schema.graph import Split, Step
from distgraph.store.buffers import read_only
from distgraph.store.reader import Store
from distgraph.store.spill import large_zeros
from distgraph.store.times import edge_times, has_timed_end, is_timed

ENTRIES_AT_ONCE = 1 << 21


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


def derive_lists(
    store: Store, view: View, step: Step, stored: Callable[[Step], Stored], members: Nodes
) -> Ragged:
    """Ascending neighbours and, where the relation has them, what the view carries."""
    sides = [step, step.back()] if step.relation in view.undirected else [step]
    # The build has already marked the echoes within a relation whose table gives the split.
    # A group's drawn relations give a pair the same role, so they need not look at each other.
    alike = view.drawn if step.relation in view.drawn else {step.relation}
    others = [
        other
        for other in view.parallel_steps(step)
        if other.relation not in alike and _is_split(store, view, other)
    ]
    splits = cache(lambda side: EdgeSplit(store, view, side))
    timed = (view.before is not None or view.carries == "time") and is_timed(store, step.relation)

    def entries(side: Step, first: int, last: int) -> Entries:
        offsets, neighbours, split, weights, times = stored(side)
        span = slice(offsets[first], offsets[last])
        rows = np.repeat(np.arange(first, last), np.diff(offsets[first : last + 1]))
        own, other = members[rows], neighbours[span]
        if side.relation in view.drawn:
            roles = splits(side).drawn(own, other)
        else:
            roles = np.zeros(len(rows), np.int8) if split is None else split[span]
        weight = np.ones(len(rows), np.float32) if weights is None else weights[span]
        time = np.empty(0)
        if timed:
            ends = (side.start, own), (side.end, other)
            time = edge_times(store, ends, None if times is None else times[span])
        at_hidden = splits(side).touches_hidden(own, other)
        return Entries(pair_keys(rows, other), roles, at_hidden, weight, time)

    total = sum(stored(side).offsets for side in (*sides, *others))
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
    cuts = np.flatnonzero(np.diff(total // ENTRIES_AT_ONCE))
    for first, last in pairwise([0, *cuts[cuts > 0].tolist(), len(members)]):
        found = Entries(
            *map(np.concatenate, zip(*(entries(s, first, last) for s in sides), strict=True))
        )
        keep = _selected(found, view)
        if others and view.edges in ("training", "revealed"):
            around = [entries(other, first, last) for other in others]
            held = np.concatenate(
                [e.keys[np.isin(e.roles, (Split.VALID, Split.TEST))] for e in around]
            )
            keep &= ~np.isin(found.keys, held)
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
