"""Trivial predictions of a test edge's label, from the training labels of its ends."""

import numpy as np

from distgraph.arrays import Array, Nodes, key_pairs, pair_keys
from distgraph.tasks.edges.examples import LabelledEdges

PRIOR_EDGES = 3
"""A node's mean is drawn towards the overall one, as if it had this many average edges too."""


def majorities(edges: LabelledEdges, codes: Array) -> dict[str, Array]:
    """A node without training edges gets the overall majority."""
    overall, relation = np.bincount(codes).argmax(), edges.relation
    found = {"majority": np.full(len(edges.test), overall)}
    for end, kind, nodes in (("src", relation.src, edges.src), ("dst", relation.dst, edges.dst)):
        keys, counts = np.unique(pair_keys(nodes[edges.train], codes), return_counts=True)
        owners, classes = key_pairs(keys)
        order = np.lexsort((counts, owners))
        last = order[np.diff(owners[order], append=-1) != 0]
        by_node = np.full(edges.client.count(kind), overall)
        by_node[owners[last]] = classes[last]
        found[f"{end}_majority"] = by_node[nodes[edges.test]]
    return found


def means(edges: LabelledEdges, labels: Array) -> dict[str, Array]:
    mean, count = labels.mean(), edges.client.count

    def offsets(kind: str, nodes: Nodes, rest: Array) -> Array:
        sums, sizes = (np.bincount(nodes[edges.train], w, count(kind)) for w in (rest, None))
        return sums / (sizes + PRIOR_EDGES)

    by_src = offsets(edges.relation.src, edges.src, labels - mean)
    by_dst = offsets(edges.relation.dst, edges.dst, labels - mean)
    then_src = offsets(
        edges.relation.src, edges.src, labels - mean - by_dst[edges.dst[edges.train]]
    )
    src, dst = edges.src[edges.test], edges.dst[edges.test]
    return {
        "mean": np.full(len(src), mean),
        "src_mean": mean + by_src[src],
        "dst_mean": mean + by_dst[dst],
        "both_means": mean + by_dst[dst] + then_src[src],
    }
