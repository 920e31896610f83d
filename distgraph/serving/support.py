"""The neighbours through which a relation or view reaches a node or pair."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.reach import reach
from distgraph.schema.graph import Metapath, Relation, Step
from distgraph.serving.nodes import Directory
from distgraph.serving.removal import Removed
from distgraph.serving.trained import Trained

MOST_NAMED, MOST_COMPARED = 5, 10_000
End = tuple[str, int]
"""A node's type and index."""


class Support(NamedTuple):
    shared: int
    neighbours: list[str]


def find_support(
    trained: Trained, directory: Directory, removed: Removed, ends: Sequence[End]
) -> Support:
    """Those that a pair's ends share, if any. The most like the other end, or the node, lead."""
    reached = [_reached(trained, removed, end) for end in ends]
    found: list[tuple[float, str, int]] = []
    shared = 0
    for kind in dict.fromkeys(kind for own in reached for kind in own):
        selves = [node for own, node in ends if own == kind]
        lists = [np.setdiff1d(own.get(kind, np.empty(0, np.int32)), selves) for own in reached]
        both = np.intersect1d(lists[0], lists[1]) if len(ends) == 2 else lists[0][:0]
        shared += len(both)
        for nodes, other in zip(lists, reversed(ends), strict=True):
            nodes = (both if len(both) else nodes)[:MOST_COMPARED].astype(np.int32)
            merit = _likeness(trained, kind, nodes, other) + 3 * bool(len(both))
            best = np.argsort(-merit, kind="stable")[:MOST_NAMED]
            found += [(-merit[at], kind, nodes[at]) for at in best]
    named = list(dict.fromkeys((kind, node) for _, kind, node in sorted(found)))[:MOST_NAMED]
    return Support(shared, [directory.labels(kind, np.array([node]))[0] for kind, node in named])


def _reached(trained: Trained, removed: Removed, end: End) -> dict[str, Nodes]:
    client, (kind, node) = trained.task.final_client, end
    paths: list[Metapath] = (
        [removed]
        if not isinstance(removed, Relation)
        else [
            (step,)
            for step in {client.schema.canonical(Step(removed, back)) for back in (False, True)}
        ]
    )
    found: dict[str, Nodes] = {}
    for path in paths:
        if path[0].start == kind:
            walks = ALL if len(path) == 1 else MOST_COMPARED // 10
            [nodes] = reach(client, np.array([node], np.int32), path, walks, 0).columns
            found[path[-1].end] = np.union1d(found.get(path[-1].end, nodes), nodes)
    return found


def _likeness(trained: Trained, kind: str, nodes: Nodes, other: End) -> Array:
    """The cosine of the embeddings, or zero for a type that has none."""
    if kind not in trained.model.embeddings or not len(nodes):
        return np.zeros(len(nodes))
    vectors = trained.embeddings(kind).local[nodes].reshape(len(nodes), -1)
    own = trained.embeddings(other[0]).local[other[1]].ravel()
    return vectors @ own / (np.linalg.norm(vectors, axis=1) * np.linalg.norm(own) + 1e-20)
