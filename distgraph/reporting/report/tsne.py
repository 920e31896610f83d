"""t-SNE (van der Maaten and Hinton, 2008), with exact repulsion.

For a thousand points, a vectorised loop over all pairs ends before scikit-learn is imported.
"""

import numpy as np

from distgraph.arrays import Array, Floats
from distgraph.jit import float_kernel

PERPLEXITY = 25
EARLY_STEPS, STEPS, EXAGGERATION = 80, 300, 8.0


def tsne(vectors: Floats) -> Floats:
    """[n, 2]. It starts from the principal components, so it draws nothing at random."""
    centred = vectors.astype(np.float64) - vectors.mean(0, dtype=np.float64)
    if len(vectors) < 3 or not centred.any():
        return np.pad(centred[:, :2], [(0, 0), (0, max(0, 2 - centred.shape[1]))]).astype(
            np.float32
        )
    centred /= np.abs(centred).max()
    neighbours, distances = _nearest(
        centred.astype(np.float32), min(len(vectors) - 1, 3 * PERPLEXITY)
    )
    affinities = _affinities(distances, min(PERPLEXITY, max(1.5, (len(vectors) - 1) / 3)))
    start = _principal_components(centred)
    x, y = (np.ascontiguousarray(axis, np.float32) for axis in 1e-4 * start / start[0].std())
    _descend(x, y, neighbours, affinities / np.float32(2 * len(vectors)))
    return np.stack([x, y], axis=1)


def _principal_components(centred: Array) -> Array:
    """[2, n], by subspace iteration, whose cost is linear in the width."""
    basis = np.random.default_rng(0).normal(size=(len(centred), 2))
    for _ in range(8):
        basis = np.linalg.qr(centred @ (centred.T @ basis))[0]
    return basis.T


def _nearest(vectors: Floats, count: int) -> tuple[Array, Floats]:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    distances = squares[:, None] + squares - 2 * vectors @ vectors.T
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return nearest.astype(np.uint32), np.take_along_axis(distances, nearest, axis=1)


def _affinities(distances: Floats, perplexity: float) -> Floats:
    """Each row's Gaussian, as wide as gives it the perplexity. All rows are bisected at once."""
    distances = distances - distances.min(1, keepdims=True)
    distances /= np.maximum(distances.mean(1, keepdims=True), 1e-30)
    power, step = np.zeros((len(distances), 1), np.float32), 8.0
    for _ in range(12):
        scaled = np.minimum(distances * np.exp2(power), 60)  # denormal weights are slow
        weights = np.exp(-scaled)
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (scaled * weights).sum(1, keepdims=True) / total
        power += np.where(entropy > np.log(perplexity), step, -step).astype(np.float32)
        step /= 2
    return weights / total


@float_kernel
def _descend(x: Floats, y: Floats, neighbours: Array, affinities: Floats) -> None:
    """Gradient descent with momentum and a gain for each coordinate, as in the paper."""
    count, one = len(x), np.float32(1)
    pull, push = np.zeros((2, count), np.float32), np.zeros((2, count), np.float32)
    speed, gain = np.zeros((2, count), np.float32), np.ones((2, count), np.float32)
    for step in range(STEPS):
        total = 0.0
        pull[:] = 0
        for i in range(count):
            along_x = along_y = near = np.float32(0)
            for j in range(count):
                dx, dy = x[i] - x[j], y[i] - y[j]
                closeness = one / (one + dx * dx + dy * dy)
                near += closeness
                along_x += closeness * closeness * dx
                along_y += closeness * closeness * dy
            push[0, i], push[1, i] = along_x, along_y
            total += float(near) - 1
            along_x = along_y = np.float32(0)
            for slot in range(neighbours.shape[1]):
                other = neighbours[i, slot]
                dx, dy = x[i] - x[other], y[i] - y[other]
                strength = affinities[i, slot] / (one + dx * dx + dy * dy)
                along_x += strength * dx
                along_y += strength * dy
                pull[0, other] -= strength * dx
                pull[1, other] -= strength * dy
            pull[0, i] += along_x
            pull[1, i] += along_y
        stress, momentum = (EXAGGERATION, 0.5) if step < EARLY_STEPS else (1.0, 0.8)
        for axis in range(2):
            places = y if axis else x
            for i in range(count):
                slope = stress * pull[axis, i] - push[axis, i] / total
                turned = slope * speed[axis, i] > 0
                gain[axis, i] = max(0.8 * gain[axis, i], 0.01) if turned else gain[axis, i] + 0.2
                speed[axis, i] = momentum * speed[axis, i] - count / stress * gain[axis, i] * slope
                places[i] += speed[axis, i]
