"""Splits drawn from a hash of the user's ids, so that a node keeps its role as the graph grows."""

import numpy as np

from distgraph.arrays import Array
from distgraph.sampling.keys import derive_key, uniforms
from distgraph.schema.graph import Split


def draw_split(hashes: Array, seed: int, valid: float, test: float) -> Array:
    chance = uniforms(derive_key(seed, "split"), hashes)
    roles = np.array([Split.TEST, Split.VALID, Split.TRAIN], np.int8)
    return roles[np.searchsorted([test, test + valid], chance, side="right")]


def keyed_subset(items: Array, most: int, purpose: str) -> Array:
    """At most `most` of the integers, in their order; the same ones in every run."""
    if len(items) <= most:
        return items
    return items[np.sort(np.argpartition(uniforms(derive_key(purpose), items), most)[:most])]
