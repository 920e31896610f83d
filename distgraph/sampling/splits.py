"""Splits drawn from hashes of the user's ids, so that roles stay as the graph grows."""

from functools import cached_property

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.keys import derive_key, hash_ids, pair_uniforms, uniforms
from distgraph.sampling.view import View
from distgraph.schema.graph import Split, Step
from distgraph.store import layout
from distgraph.store.reader import Store

TESTED_AT_HIDDEN = 0.5
"""The share of a hidden node's edges that is tested. The others introduce it to the model."""


def draw_node_split(hashes: Array, seed: int, valid: float, test: float) -> Array:
    chance = uniforms(derive_key(seed, "split"), hashes)
    roles = np.array([Split.TEST, Split.VALID, Split.TRAIN], np.int8)
    return roles[np.searchsorted([test, test + valid], chance, side="right")]


def hidden_nodes(store: Store, view: View, node_type: str) -> Array:
    """By node, whether it is outside the training graph."""
    info = store.node_info(node_type)
    if node_type not in view.inductive:
        return np.zeros(info.count, np.bool_)
    if "split" in info.columns:
        return store.array(layout.targets(store.kind[node_type]), "split") == Split.TEST
    hashes = hash_ids(store.ids(node_type))
    return draw_node_split(hashes, view.seed, 0, view.hidden_fraction) == Split.TEST


class EdgeSplit:
    """The roles of pairs along one step. A pair and its reverse have the same."""

    def __init__(self, store: Store, view: View, step: Step) -> None:
        self._store, self._view, self._step = store, view, step
        self._hidden = [hidden_nodes(store, view, kind) for kind in (step.start, step.end)]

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

    @cached_property
    def _hashes(self) -> list[Array]:
        # Salted by type, or user 1 with item 2 would share the fate of user 2 with item 1.
        kinds = self._step.start, self._step.end
        return [hash_ids(self._store.ids(kind)) ^ derive_key(kind) for kind in kinds]
