"""`LinkScorer` for one node against many, without a row of features for each pair.

A pair is near if it shares a contact or another relation joins it. Near pairs are found from the
node's side. The score of any other depends only on similarity and degrees, so a bound rules most
of them out.
"""

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import lean_kernel, prefetch, prefetch_row
from distgraph.serving.ranking.records import (
    CONTACTS,
    INPUTS,
    IS_NEW,
    JACCARD,
    LINKED,
    LINKS,
    LOG_OVERALL,
    LOG_WITHIN,
    NEW,
    OVERALL,
    PLAIN,
    SHARING,
    WITHIN,
    Best,
    Items,
    Lists,
    Network,
    Paths,
    Queries,
    Scratch,
)
from distgraph.tasks.links.scorers import HIDDEN

ONE, RUN = np.float32(1), 64
FEW = 6
"""Most near pairs have no link, and share no more contacts than this."""


@lean_kernel
def offer_near(
    net: Network,
    queries: Queries,
    items: Items,
    known: Lists,
    links: Lists,
    link_inputs: Array,
    overall: Paths,
    within: Paths,
    proposed: Lists,
    cuts: Floats,
    best: Best,
    settled: Array,
    scratch: Scratch,
    first: int,
    last: int,
) -> None:
    """Score the near and the proposed pairs. Bits of `settled` mark those, and the known ones.

    A pair that shares FEW and has no link is passed over if its dot product is below the cut.
    """
    rows, (slots, touched, sums, biases, inputs) = len(queries.vectors), scratch
    for row in range(first, last):
        size = 1
        for at in range(row, len(known.offsets) - 1, rows):
            for entry in range(known.offsets[at], known.offsets[at + 1]):
                size = _touch(known.nodes[entry], slots, touched, sums, size)
        start = size
        for at in range(row, len(links.offsets) - 1, rows):
            column = link_inputs[at // rows]
            for entry in range(links.offsets[at], links.offsets[at + 1]):
                if links.nodes[entry] <= queries.after[row]:
                    continue
                size = _touch(links.nodes[entry], slots, touched, sums, size)
                slot = slots[links.nodes[entry]]
                if slot >= start:
                    own = np.uint64(slot - start + 1)
                    if not sums[slot, 6]:
                        for unit in range(HIDDEN + 1):
                            biases[own, unit] = net.bias[unit]
                    sums[slot, 6] += ONE
                    for unit in range(HIDDEN + 1):
                        biases[own, unit] += net.weights[np.uint64(column), unit]
        size = _follow(overall, row, rows, 0, slots, touched, sums, size)
        size = _follow(within, row, rows, 3, slots, touched, sums, size)
        for at in range(row, len(proposed.offsets) - 1, rows):
            for entry in range(proposed.offsets[at], proposed.offsets[at + 1]):
                size = _touch(proposed.nodes[entry], slots, touched, sums, size)
        for slot in range(1, size):
            node = touched[slot]
            place, slots[node] = items.places[node], 0
            if place >> 3 < settled.shape[1]:
                settled[row, place >> 3] |= np.uint8(1 << (place & 7))
            if slot >= start and node > queries.after[row]:
                ahead = items.places[touched[min(slot + 4, size - 1)]]
                prefetch_row(items.vectors, ahead)
                prefetch(items.facts, ahead * 4)
                dot = _dot(queries, row, items, place)
                if dot < cuts[row] and sums[slot, 0] <= FEW and not sums[slot, 6]:
                    continue
                both = queries.facts[row, CONTACTS] + items.facts[place, CONTACTS]
                _describe(sums, slot, both, inputs)
                bias = slot - start + 1 if sums[slot, 6] else 0
                score = _score(net, queries, row, items, place, dot, inputs, biases, bias)
                _offer(best, row, score, node)


@lean_kernel
def offer_far(
    net: Network,
    queries: Queries,
    items: Items,
    rows: Array,
    start: int,
    dots: Floats,
    cuts: Floats,
    best: Best,
    settled: Array,
    scratch: Scratch,
) -> None:
    """Score the unsettled pairs whose `dots`, of `rows` with items from `start`, reach the cuts."""
    inputs, biases = scratch.inputs, scratch.biases
    for i in range(len(rows)):
        row, cut = rows[i], cuts[i]
        for run in range(0, dots.shape[1], RUN):
            stop, reaching = min(run + RUN, dots.shape[1]), np.int32(0)
            for j in range(np.uint64(run), np.uint64(stop)):
                reaching |= np.int32(dots[i, j] >= cut)
            for j in range(run, stop if reaching else run):
                place = start + j
                if dots[i, j] >= cut and not settled[row, place >> 3] >> (place & 7) & 1:
                    node = items.nodes[place]
                    if node > queries.after[row]:
                        # Again, because a product of matrices rounds according to their shapes.
                        dot = _dot(queries, row, items, place)
                        score = _score(net, queries, row, items, place, dot, inputs, biases, 0)
                        _offer(best, row, score, node)


def least_logits(net: Network, low: Floats, high: Floats, floors: Floats, grid: Floats) -> Floats:
    """With its other inputs between `low` and `high`, no row scores up to its floor at a plain
    logit that is lower than the result and within the grid. Infinite if it never does."""
    # Out here, since Numba takes seconds to compile NumPy's functions on whole arrays.
    least, squashed = np.full(len(floors), np.inf, np.float32), np.arcsinh(grid) / np.float32(2)
    signs, extreme = np.append(np.sign(net.output), ONE), np.empty_like(net.bias)
    _bound(net, low, high, floors, grid, squashed, signs, extreme, least)
    return least


@lean_kernel
def _bound(
    net: Network,
    low: Floats,
    high: Floats,
    floors: Floats,
    grid: Floats,
    squashed: Floats,
    signs: Floats,
    extreme: Floats,
    least: Floats,
) -> None:
    slope = net.weights[PLAIN]
    for row in range(len(floors)):
        # Each unit takes the end of each range that raises the score.
        for unit in range(HIDDEN + 1):
            extreme[unit] = net.bias[unit]
        for column in range(1, INPUTS):
            a, b = low[row, column], high[row, column]
            for unit in range(HIDDEN + 1 if a or b else 0):
                weight = net.weights[column, unit]
                extreme[unit] += weight * (b if weight * signs[unit] > 0 else a)
        for step in range(len(grid) - 1):
            a, b = squashed[step], squashed[step + 1]
            bound = extreme[HIDDEN] + max(a * slope[HIDDEN], b * slope[HIDDEN])
            for unit in range(HIDDEN):
                value = extreme[unit] + slope[unit] * (b if slope[unit] * signs[unit] > 0 else a)
                bound += net.output[unit] * (value if value > 0 else np.float32(0))
            if bound >= floors[row]:
                least[row] = grid[step]
                break


@lean_kernel
def _touch(node: int, slots: Nodes, touched: Nodes, sums: Floats, size: int) -> int:
    if slots[np.uint64(node)]:
        return size
    slots[np.uint64(node)], touched[np.uint64(size)] = size, node
    for column in range(7):
        sums[np.uint64(size), column] = 0
    return size + 1


@lean_kernel
def _follow(
    paths: Paths,
    row: int,
    rows: int,
    column: int,
    slots: Nodes,
    touched: Nodes,
    sums: Floats,
    size: int,
) -> int:
    (offsets, middles), weights, (bounds, ends) = paths
    for at in range(row, len(offsets) - 1, rows):
        for contact in range(offsets[at], offsets[at + 1]):
            middle = middles[contact]
            adamic_adar, allocation = weights[middle, 0], weights[middle, 1]
            for entry in range(np.uint64(bounds[middle]), np.uint64(bounds[middle + 1])):
                node = np.uint64(ends[entry])
                if not slots[node]:
                    size = _touch(ends[entry], slots, touched, sums, size)
                slot = np.uint64(slots[node])
                sums[slot, np.uint64(column)] += ONE
                sums[slot, np.uint64(column + 1)] += adamic_adar
                sums[slot, np.uint64(column + 2)] += allocation
    return size


@lean_kernel
def _describe(sums: Floats, slot: int, both_degrees: float, inputs: Floats) -> None:
    """As `pair_features` does."""
    shared, elsewhere = sums[slot, 0], sums[slot, 6]
    inputs[LINKED], inputs[SHARING] = min(elsewhere, ONE), min(shared, ONE)
    inputs[LINKS] = np.log(ONE + elsewhere) if elsewhere else 0
    inputs[JACCARD] = np.sqrt(shared / max(both_degrees - shared, ONE))
    for n in range(3):
        inputs[OVERALL + 2 + n] = np.log(ONE + np.sqrt(sums[slot, n])) if shared else 0
        inputs[WITHIN + 2 + n] = np.log(ONE + np.sqrt(sums[slot, 3 + n])) if sums[slot, 3] else 0


@lean_kernel
def _dot(queries: Queries, row: int, items: Items, place: int) -> np.float32:
    own, other, dot = np.uint64(row), np.uint64(place), np.float32(0)
    for column in range(items.vectors.shape[1]):
        dot += queries.vectors[own, column] * items.vectors[other, column]
    return dot


@lean_kernel
def _score(
    net: Network,
    queries: Queries,
    row: int,
    items: Items,
    place: int,
    dot: np.float32,
    inputs: Floats,
    biases: Floats,
    bias: int,
) -> np.float32:
    own, other, plain = np.uint64(row), np.uint64(place), dot + np.float32(queries.shift)
    if not net.is_used:
        return plain
    asinh = np.log(abs(plain) + np.sqrt(ONE + plain * plain))
    inputs[PLAIN] = np.copysign(asinh, plain) * np.float32(0.5)
    inputs[OVERALL] = queries.facts[own, LOG_OVERALL]
    inputs[OVERALL + 1] = items.facts[other, LOG_OVERALL]
    inputs[WITHIN] = queries.facts[own, LOG_WITHIN]
    inputs[WITHIN + 1] = items.facts[other, LOG_WITHIN]
    inputs[NEW] = max(queries.facts[own, IS_NEW], items.facts[other, IS_NEW])
    score = biases[np.uint64(bias), HIDDEN]
    for column in range(INPUTS):
        score += inputs[column] * net.weights[column, HIDDEN]
    for unit in range(HIDDEN):
        value = biases[np.uint64(bias), unit]
        for column in range(INPUTS):
            value += inputs[column] * net.weights[column, unit]
        score += net.output[unit] * (value if value > 0 else np.float32(0))
    return score


@lean_kernel
def _offer(best: Best, row: int, score: float, node: int) -> None:
    if _is_worse(best.scores[row, 0], best.nodes[row, 0], score, node):
        scores, nodes, at = best.scores[row], best.nodes[row], 0
        while 2 * at + 1 < len(scores):
            child = 2 * at + 1
            if child + 1 < len(scores):
                child += _is_worse(scores[child + 1], nodes[child + 1], scores[child], nodes[child])
            if not _is_worse(scores[child], nodes[child], score, node):
                break
            scores[at], nodes[at], at = scores[child], nodes[child], child
        scores[at], nodes[at] = score, node


@lean_kernel
def _is_worse(score: float, node: int, other_score: float, other: int) -> bool:
    return score < other_score or (score == other_score and node > other)
