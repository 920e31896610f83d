"""Clusters nodes by label propagation under a size limit, and contracts the clusters.

Follows Meyerhenke, Sanders and Schulz, "Partitioning complex networks via size-constrained
clustering" (SEA 2014).
"""

import numpy as np

from distgraph.arrays import Array, Floats, Offsets, offsets_from
from distgraph.jit import kernel, prefetch
from distgraph.partition.level import Level, Span

PASSES = 3
MOST_ENTRIES = 1 << 19
"""A coarse level is made from an even sample of this many entries, so that it fits in memory."""
MOST_VOTES = 16
"""A node with more neighbours asks a sample of them, and another in each pass."""
_VOTES, _SIZE = range(2)


def cluster(level: Level, limit: float, seed: int) -> Array:
    """The cluster of each node, numbered from 0. None outgrows the share `limit` of the loads."""
    own_sizes = level.loads.mean(axis=1)
    # Each cluster's votes lie beside its size, so that one cache miss brings both.
    clusters = np.zeros((len(level), 2), np.float32)
    clusters[:, _SIZE] = own_sizes
    labels = np.arange(len(level), dtype=np.uint32)
    voted = np.empty(MOST_VOTES + 1, np.uint32)
    for number in range(PASSES):
        salt = seed * PASSES + number
        for span in level.spans():
            _join_clusters(*span, own_sizes, labels, clusters, voted, limit, salt)
    used = np.zeros(len(level), np.bool_)
    used[labels] = True
    return (np.cumsum(used, dtype=np.uint32) - np.uint32(1))[labels]


@kernel
def _join_clusters(
    first: int,
    offsets: Offsets,
    neighbours: Array,
    strengths: Floats,
    own_sizes: Floats,
    labels: Array,
    clusters: Floats,
    voted: Array,
    limit: float,
    salt: int,
) -> None:
    votes, sizes = clusters[:, _VOTES], clusters[:, _SIZE]
    rows = len(offsets) - 1
    for row in range(rows):
        # A vote is two dependent cache misses, so both are started a few nodes ahead.
        for entry in _asked(offsets, min(row + 4, rows - 1), salt):
            prefetch(labels, neighbours[entry])
        for entry in _asked(offsets, min(row + 2, rows - 1), salt):
            prefetch(clusters, 2 * np.int64(labels[neighbours[entry]]))
        node, count = first + row, 0
        for entry in _asked(offsets, row, salt):
            label = labels[neighbours[entry]]
            voted[count] = label
            count += votes[label] == 0
            votes[label] += strengths[entry] if len(strengths) else np.float32(1)
        home = best = labels[node]
        best_score = 0.0
        for i in range(count):
            label = voted[i]
            tie_break = (((label + node + salt) * 0x9E3779B1) & 0xFFFFFFFF) * 2.0**-33
            score, votes[label] = votes[label] + tie_break, 0
            if score > best_score and (label == home or sizes[label] + own_sizes[node] <= limit):
                best, best_score = label, score
        sizes[home] -= own_sizes[node]
        sizes[best] += own_sizes[node]
        labels[node] = best


@kernel
def _asked(offsets: Offsets, row: int, salt: int) -> range:
    start, stop = offsets[row] - offsets[0], offsets[row + 1] - offsets[0]
    if stop - start <= MOST_VOTES:
        return range(start, stop, 1)
    stride = (stop - start - 1) // MOST_VOTES + 1
    return range(start + salt % stride, stop, stride)


def contract(level: Level, clusters: Array) -> Level:
    count = int(clusters.max()) + 1
    loads = np.stack([np.bincount(clusters, column, count) for column in level.loads.T], axis=1)
    stride = -(-level.entries // MOST_ENTRIES) or 1
    samples = [_links_between(span, clusters, stride) for span in level.spans()]
    rows, columns, strengths = map(np.concatenate, zip(*samples, strict=True))
    del samples
    if stride > 1:  # the sample has most edges in one direction only
        rows, columns = np.append(rows, columns), np.append(columns, rows)
        strengths = np.tile(strengths * (stride / 2), 2)
    keys, merged = np.unique(rows.astype(np.int64) * count + columns, return_inverse=True)
    offsets = offsets_from(np.bincount(keys // count, minlength=count))
    summed = np.bincount(merged, strengths).astype(np.float32)
    whole = Span(0, offsets, (keys % count).astype(np.uint32), summed)
    return Level.in_memory(loads.astype(np.float32), whole)


def _links_between(span: Span, clusters: Array, stride: int) -> tuple[Array, Array, Array]:
    """Of every `stride`-th entry of the level, those that join two clusters."""
    entries = np.arange(-span.offsets[0] % stride, len(span.neighbours), stride)
    nodes = np.searchsorted(span.offsets, entries + span.offsets[0], side="right") - 1
    rows, columns = clusters[span.first + nodes], clusters[span.neighbours[entries]]
    strengths = span.strengths[entries] if len(span.strengths) else np.ones(len(entries))
    apart = rows != columns
    return rows[apart], columns[apart], strengths[apart]
