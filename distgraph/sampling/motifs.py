"""How many induced subgraphs of up to four nodes each node is in, by shape.

Only triangles, 4-cliques and 4-cycles are searched for; the other shapes follow by arithmetic.
Nodes are renumbered by degree, and each search starts from a motif's extreme node, so the work is
bounded by the smaller degree of each edge and a hub costs no more than its edges.
"""

import numpy as np
from scipy.sparse import csr_array

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import Kernel, kernel
from distgraph.threads import in_parts, thread_count

MOTIFS = (
    "edge",
    "triangle",
    "wedge",
    "clique",
    "tailed triangle",
    "cycle",
    "path",
    "star",
    "chorded cycle",
)


def count_motifs(src: Array, dst: Array, nodes: int) -> Array:
    """[nodes, 9] float64, in the order of MOTIFS. Directions, repeats and loops are ignored."""
    proper = src != dst
    ends = np.concatenate([src[proper], dst[proper]]), np.concatenate([dst[proper], src[proper]])
    graph = csr_array((np.ones(len(ends[0]), np.bool_), ends), shape=(nodes, nodes))
    order = np.argsort(np.diff(graph.indptr), kind="stable")
    graph = graph[order][:, order]
    graph.sort_indices()
    counts = np.empty((nodes, len(MOTIFS)))
    counts[order] = _from_searches(graph.indptr.astype(np.int64), graph.indices.astype(np.int32))
    return counts


def _from_searches(offsets: Offsets, neighbours: Nodes) -> Array:
    """d: degree. t: triangles. p: 2-paths from the node. k: cliques. y: cycles, chords allowed.

    In d2 (chorded cycle), t1 (tailed triangle), s1 (star), p1 (path) and the like, the digit is
    the node's own degree inside the shape.
    """
    size = len(offsets) - 1
    own = np.repeat(np.arange(size, dtype=np.int32), np.diff(offsets))
    upward = neighbours > own
    higher = offsets[1:] - np.bincount(own[upward], minlength=size)
    graph = offsets, higher, neighbours
    on_edge, k, y = _in_parallel(_search, *graph)
    (far_triangles,) = _in_parallel(_opposite_triangles, *graph, on_edge)
    low, high, t_edge = own[upward], neighbours[upward], on_edge[upward]

    def around(at_low: Array, at_high: Array) -> Array:
        """For each node, the sum over its edges of a value that depends on which end it is."""
        return np.bincount(low, at_low, size) + np.bincount(high, at_high, size)

    def neighbour_sum(values: Array) -> Array:
        return around(values[high], values[low])

    def pairs(n: Array) -> Array:
        return n * (n - 1) / 2

    d = np.diff(offsets).astype(np.float64)
    t, p = around(t_edge, t_edge) / 2, neighbour_sum(d - 1)
    d3 = around(pairs(t_edge), pairs(t_edge)) - 3 * k
    d2 = far_triangles - t - 3 * k
    t3 = t * (d - 2) - 2 * d3 - 3 * k
    t2 = around(t_edge * (d[high] - 2), t_edge * (d[low] - 2)) - 2 * d2 - 2 * d3 - 6 * k
    t1 = neighbour_sum(t) - 2 * t - 2 * d2 - 3 * k
    cycle = y - d2 - d3 - 3 * k
    s3 = pairs(d) * (d - 2) / 3 - t3 - d3 - k
    s1 = neighbour_sum(pairs(d - 1)) - t1 - t2 - 2 * d2 - d3 - 3 * k
    both = 2 * t + 2 * cycle + t2 + 6 * k
    p2 = (d - 1) * p - both - 2 * t3 - 2 * d2 - 4 * d3
    p1 = neighbour_sum(p) - d * (d - 1) - both - 2 * t1 - 4 * d2 - 2 * d3
    wedge = p + pairs(d) - 3 * t
    return np.stack([d, t, wedge, k, t1 + t2 + t3, cycle, p1 + p2, s1 + s3, d2 + d3], axis=1)


def _in_parallel(search: Kernel, *arrays: Array) -> list[Array]:
    """Threads take nodes in turn, because the costly ones lie together. Sums are of integers."""
    threads, results = thread_count(), []
    in_parts(lambda first, _: results.append(search(*arrays, first, threads)), threads, 1)
    return [np.sum(parts, axis=0) for parts in zip(*results, strict=True)]


@kernel
def _search(
    offsets: Offsets, higher: Offsets, neighbours: Nodes, first: int, stride: int
) -> tuple[Array, Array, Array]:
    """Triangles on each upward edge, and 4-cliques and 4-cycles, chords allowed, at each node."""
    size = len(higher)
    on_edge = np.zeros(len(neighbours), np.int64)
    cliques, cycles = np.zeros(size, np.int64), np.zeros(size, np.int64)
    edge_to, wedges = np.zeros(size, np.int64), np.zeros(size, np.int64)
    shared, is_shared = np.empty(size, np.int32), np.zeros(size, np.bool_)
    for a in range(first, size, stride):
        # Triangles and cliques whose lowest node is a.
        for ab in range(higher[a], offsets[a + 1]):
            edge_to[neighbours[ab]] = ab + 1
        for ab in range(higher[a], offsets[a + 1]):
            b, count = neighbours[ab], 0
            for bc in range(higher[b], offsets[b + 1]):
                c = neighbours[bc]
                if edge_to[c]:
                    on_edge[bc] += 1
                    on_edge[edge_to[c] - 1] += 1
                    shared[count], is_shared[c] = c, True
                    count += 1
            on_edge[ab] += count
            for c in shared[:count]:
                found = 0
                for e in neighbours[higher[c] : offsets[c + 1]]:
                    found += is_shared[np.uint64(e)]
                    cliques[np.uint64(e)] += is_shared[np.uint64(e)]
                for node in (np.int64(a), np.int64(b), np.int64(c)):
                    cliques[node] += found
                is_shared[c] = False
        for ab in range(higher[a], offsets[a + 1]):
            edge_to[neighbours[ab]] = 0
        # Cycles whose highest node is a: any two wedges a-b-c to the same c.
        for phase in range(3):
            for b in neighbours[offsets[a] : higher[a]]:
                for c in neighbours[offsets[b] : offsets[b + 1]]:
                    if c >= a:
                        break
                    if phase == 0:
                        cycles[a] += wedges[c]
                        cycles[c] += wedges[c]
                        wedges[c] += 1
                    elif phase == 1:
                        cycles[b] += wedges[c] - 1
                    else:
                        wedges[c] = 0
    return on_edge, cliques, cycles


@kernel
def _opposite_triangles(
    offsets: Offsets, higher: Offsets, neighbours: Nodes, on_edge: Array, first: int, stride: int
) -> tuple[Array]:
    """For each node, over its triangles, the triangles on the edge opposite to it."""
    sums, edge_to = np.zeros(len(higher), np.int64), np.zeros(len(higher), np.int64)
    for a in range(first, len(higher), stride):
        for ab in range(higher[a], offsets[a + 1]):
            edge_to[neighbours[ab]] = ab + 1
        for ab in range(higher[a], offsets[a + 1]):
            b = neighbours[ab]
            for bc in range(higher[b], offsets[b + 1]):
                c = neighbours[bc]
                if edge_to[c]:
                    sums[a] += on_edge[bc]
                    sums[b] += on_edge[edge_to[c] - 1]
                    sums[c] += on_edge[ab]
        for ab in range(higher[a], offsets[a + 1]):
            edge_to[neighbours[ab]] = 0
    return (sums,)
