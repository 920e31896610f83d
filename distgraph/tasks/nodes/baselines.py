"""What trivial predictors go by: a node's own features, and its neighbours' training labels."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from distgraph.arrays import Array, Nodes, chunks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import Features
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.ragged import Ragged
from distgraph.tasks.nodes.neighbours import TrainingNeighbours

WALKS = 32
"""For each node and view, in the neighbours' vote."""
FITTED_NUMBERS = 5_000_000
"""The linear baseline is fitted to as many nodes as give this many features and outputs."""
CHUNK = 4096
PENALTY = 10

Estimate = Callable[[Nodes], Array]


def fit_to_features(
    model: Any, client: ShardClient, node_type: str, train: Nodes, targets: Estimate, outputs: int
) -> Estimate | None:
    """Fits a scikit-learn model, if the type has features."""
    if not (info := client.store.node_info(node_type).features):
        return None

    def features(nodes: Nodes) -> Any:
        rows = client.viewing(half=False).ask(Features(node_type), nodes)
        if isinstance(rows, Ragged):
            return csr_array((*rows.columns[::-1], rows.offsets), (len(nodes), info.width))
        return rows

    fit = keyed_subset(train, max(100, FITTED_NUMBERS // (info.width + outputs)), "features")
    with warnings.catch_warnings(action="ignore"):
        model.fit(features(fit), targets(fit))
    return lambda nodes: np.concatenate([model.predict(features(n)) for n in chunks(nodes, CHUNK)])


def baseline_estimates(
    client: ShardClient, node_type: str, train: Nodes, values: Any
) -> dict[str, Estimate]:
    """By baseline, a function that estimates some nodes' rows of `values`, [nodes, outputs]."""
    mean, outputs = np.asarray(values[train].mean(axis=0)), values.shape[1]
    neighbours = TrainingNeighbours(client, node_type, train, WALKS)

    def of_neighbours(nodes: Nodes) -> Array:
        found = [neighbours.along(path, nodes) for path in neighbours.paths] or [(nodes[:0],) * 2]
        askers, met = map(np.concatenate, zip(*found, strict=True))
        counts = csr_array((np.ones(len(met)), (askers, met)), (len(nodes), values.shape[0]))
        # Half a vote for the mean decides where no walk meets a label.
        return (dense(counts @ values) + mean / 2) / (counts.sum(axis=1)[:, None] + 0.5)

    estimates: dict[str, Estimate] = {
        "mean": lambda nodes: np.tile(mean, (len(nodes), 1)),
        "neighbour_mean": lambda nodes: np.vstack([of_neighbours(n) for n in chunks(nodes, CHUNK)]),
    }
    linear = fit_to_features(
        Ridge(PENALTY), client, node_type, train, lambda n: dense(values[n]) - mean, outputs
    )
    if linear:
        estimates["features"] = lambda nodes: linear(nodes).reshape(-1, outputs) + mean
    return estimates


def dense(rows: Any) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()
