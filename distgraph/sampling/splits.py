"""Splits drawn from hashes of the user's ids, so that roles stay as the graph grows."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.keys import derive_key, hash_ids, pair_uniforms, uniforms
from distgraph.sampling.view import View
from distgraph.schema.graph import Split, Step
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store

TESTED_AT_HIDDEN = 0.5
"""The share of a hidden node's edges that is tested. The others introduce it to the model."""


def draw_node_split(hashes: Array, seed: int, valid: float, test: float) -> Array:
    chance = uniforms(derive_key(seed, "split"), hashes)
    roles = np.array([Split.TEST, Split.VALID, Split.TRAIN], np.int8)
    return roles[np.searchsorted([test, test + valid], chance, side="right")]


def hidden_nodes(store: Store, view: View, node_type: str, nodes: Nodes | None = None) -> Array:
    """For these nodes or for all, whether each is outside the training graph."""
    info = store.node_info(node_type)
    if node_type not in view.inductive:
        return np.zeros(info.count if nodes is None else len(nodes), np.bool_)
    if "split" in info.columns:
        split = store.array(layout.targets(store.kind[node_type]), "split")
        return (split if nodes is None else split[nodes]) == Split.TEST
    hashes = _id_hashes(store, node_type, nodes)
    return draw_node_split(hashes, view.seed, 0, view.hidden_fraction) == Split.TEST


def _id_hashes(store: Store, node_type: str, nodes: Nodes | None) -> Array:
    ids = store.ids(node_type)
    return hash_ids(ids if nodes is None else ids.take(to_arrow(nodes)))


class _ByNode:
    """A value for each node. Those of all are computed only once that is the cheaper way."""

    def __init__(self, compute: Callable[[Nodes | None], Array], count: int) -> None:
        self._compute, self._left = compute, count
        self._all = cache(partial(compute, None))

    def __getitem__(self, nodes: Nodes) -> Array:
        self._left -= 8 * len(nodes)
        return self._compute(nodes) if self._left > 0 else self._all()[nodes]


class EdgeSplit:
    """The roles of pairs along one step. A pair and its reverse have the same."""

    def __init__(self, store: Store, view: View, step: Step) -> None:
        self._view, self._step = view, step
        counts = [(kind, store.node_info(kind).count) for kind in (step.start, step.end)]
        self._hidden = [_ByNode(partial(hidden_nodes, store, view, k), n) for k, n in counts]
        self._hashes = [_ByNode(partial(_salted_hashes, store, k), n) for k, n in counts]

    def touches_hidden(self, own: Nodes, other: Nodes) -> Array:
        return self._hidden[0][own] | self._hidden[1][other]

    def drawn(self, own: Nodes, other: Nodes) -> Array:
        view, (own_hashes, other_hashes) = self._view, self._hashes
        key = derive_key(view.seed, "split", view.group_of(self._step.relation)[0])
        chance = pair_uniforms(key, own_hashes[own], other_hashes[other])
        valid, test = ((low <= chance) & (chance < high) for low, high in (view.valid, view.test))
        if view.inductive:
            hidden = self.touches_hidden(own, other)
            valid, test = valid & ~hidden, hidden & (chance < TESTED_AT_HIDDEN)
        return np.select([test, valid], [Split.TEST, Split.VALID], Split.TRAIN).astype(np.int8)


def _salted_hashes(store: Store, node_type: str, nodes: Nodes | None) -> Array:
    # By type, or user 1 with item 2 would share the fate of user 2 with item 1.
    return _id_hashes(store, node_type, nodes) ^ derive_key(node_type)
