"""What the ranking kernels read and write."""

from typing import NamedTuple

import numpy as np

from distgraph.arrays import Floats, Nodes, Offsets
from distgraph.tasks.links.scorers import HIDDEN

# The feature scorer's inputs, up to those for single relations. Each group of counts has the two
# degrees, then the three sums over shared contacts.
PLAIN, LINKED, SHARING, LINKS, JACCARD, OVERALL, WITHIN, NEW, INPUTS = 0, 1, 2, 3, 4, 5, 10, 16, 17
CONTACTS, LOG_OVERALL, LOG_WITHIN, IS_NEW = range(4)
"""The columns of a node's facts."""
NOBODY = np.iinfo(np.int32).max


class Network(NamedTuple):
    """The last column of `weights` and `bias` is the path around the hidden layer."""

    is_used: bool
    weights: Floats
    bias: Floats
    output: Floats


class Queries(NamedTuple):
    vectors: Floats
    """With an item's vector, their dot product plus `shift` is the plain logit."""
    shift: float
    facts: Floats
    after: Nodes
    """Only later nodes are candidates."""


class Items(NamedTuple):
    """The candidates, by falling degree."""

    vectors: Floats
    facts: Floats
    nodes: Nodes
    places: Nodes


class Lists(NamedTuple):
    """All the queries' rows for one step, then for the next."""

    offsets: Offsets
    nodes: Nodes


class Paths(NamedTuple):
    """From the queries to rows of `second`, which are their contacts, and on to items."""

    first: Lists
    weights: Floats
    second: Lists


class Best(NamedTuple):
    """For each query a heap, with the worst on top. Of equal scores the lower node is better."""

    scores: Floats
    nodes: Nodes


class Scratch(NamedTuple):
    """One thread's. Near items get slots from 1. Row 0 of `biases` is for pairs without links."""

    slots: Nodes
    touched: Nodes
    sums: Floats
    """By slot: three overall, three within the relation, and the number of links."""
    biases: Floats
    inputs: Floats

    @classmethod
    def of(cls, net: Network, items: int, links: int) -> "Scratch":
        biases = np.empty((min(items, links) + 1, HIDDEN + 1), np.float32)
        biases[0] = net.bias
        slots, touched = np.zeros(items, np.int32), np.empty(items + 1, np.int32)
        sums = np.empty((items + 1, 7), np.float32)
        return cls(slots, touched, sums, biases, np.zeros(INPUTS, np.float32))
