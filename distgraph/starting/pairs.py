"""Counts a relation's repeats and loops, and the pairs that relations share."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from distgraph.arrays import Array
from distgraph.ingest.edges import EDGE_COLUMNS, read_attributes
from distgraph.ingest.ids import read_ids
from distgraph.ingest.samples import Sample
from distgraph.sampling.keys import draws, hash_ids
from distgraph.schema.graph import Relation

_COMPARED_ENTRIES = 400_000


@dataclass(frozen=True)
class Pairs:
    """Of the rows that were read, with ids as 64-bit hashes."""

    edges: int
    """In the whole table, estimated unless `complete`."""
    complete: bool
    nodes: int
    duplicates: int
    loops: int
    mirrored: float
    """The share of distinct edges, loops aside, whose reverse is there too."""
    distinct: Array
    """Whatever their direction."""
    first: str


def count_pairs(relation: Relation, sample: Sample) -> Pairs:
    parts, seen, first = [np.empty((2, 0), np.int64)], 0, ""
    for rows in sample.table.batches([c for c in sample.table.columns if c in EDGE_COLUMNS]):
        ids = [read_ids(rows, end) for end in ("src", "dst")]
        first = first or " to ".join(repr(column[0].as_py()) for column in ids)
        exists = read_attributes(rows).get("exists", slice(None))
        parts.append(np.stack([hash_ids(column) for column in ids])[:, exists])
        seen += len(rows)
    src, dst = np.concatenate(parts, axis=1)
    directed = len(_distinct(draws(1, src) ^ dst))
    if relation.src != relation.dst:
        nodes, loops, mirrored = len(_distinct(src)) + len(_distinct(dst)), 0, 0.0
        distinct = _distinct(
            draws(1, src) ^ dst if relation.src < relation.dst else draws(1, dst) ^ src
        )
    else:
        nodes, loops = len(_distinct(np.concatenate([src, dst]))), int((src == dst).sum())
        distinct = _distinct(draws(1, np.minimum(src, dst)) ^ np.maximum(src, dst))
        between = directed - len(_distinct(src[src == dst]))
        mirrored = 2 * (directed - len(distinct)) / (between or 1)
    edges = round(len(src) * sample.rows / (seen or 1))
    complete = seen >= sample.rows
    return Pairs(edges, complete, nodes, len(src) - directed, loops, mirrored, distinct, first)


def _distinct(values: Array) -> Array:
    """For hashes, sorting is several times as fast as np.unique."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


@dataclass(frozen=True)
class Overlap:
    shared: float
    """The share of the relation's pairs that another relation has too."""
    closest: Relation | None
    jaccard: float


def overlaps(pairs: dict[Relation, Pairs]) -> dict[Relation, Overlap]:
    """For relations that have others between the same types."""
    groups: dict[frozenset[str], list[Relation]] = {}
    for relation in pairs:
        groups.setdefault(frozenset((relation.src, relation.dst)), []).append(relation)
    found = {}
    for group in (group for group in groups.values() if len(group) > 1):
        every = np.sort(np.concatenate([pairs[relation].distinct for relation in group]))
        repeated = _distinct(every[1:][every[1:] == every[:-1]])
        # Pairs are hashes, so those below a bound are a fair sample, and the same in all relations.
        bound = every[: _COMPARED_ENTRIES + 1].max(initial=-(2**63))
        likeness = _jaccard([pairs[r].distinct[pairs[r].distinct <= bound] for r in group])
        for relation, row in zip(group, likeness, strict=True):
            own = pairs[relation].distinct
            shared = np.searchsorted(repeated, own, "right") - np.searchsorted(repeated, own)
            closest = group[row.argmax()] if row.any() else None
            found[relation] = Overlap(int(shared.sum()) / (len(own) or 1), closest, row.max())
    return found


def _jaccard(sets: list[Array]) -> Array:
    """With zeros on the diagonal."""
    sizes = np.array(list(map(len, sets)))
    members, columns = np.unique(np.concatenate(sets), return_inverse=True)
    places = np.repeat(np.arange(len(sets)), sizes), columns
    held = scipy.sparse.csr_array((np.ones(len(columns)), places), (len(sets), len(members)))
    both = (held @ held.T).toarray()
    np.fill_diagonal(both, 0)
    return both / np.maximum(sizes[:, None] + sizes - both, 1)
