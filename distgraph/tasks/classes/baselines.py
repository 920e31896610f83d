"""Trivial classifiers, fitted to the training nodes, that a model has to beat."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import RidgeClassifier

from distgraph.arrays import Array, Nodes, chunks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import Features
from distgraph.sampling.keys import derive_key, keyed_subset
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.walks import random_walks
from distgraph.schema.views import default_views
from distgraph.tasks.classes.labels import Labels

WALKS = 32
"""For each node and view, in the neighbours' vote."""
FITTED_NUMBERS = 5_000_000
"""The linear baseline is fitted to as many nodes as give this many features and class scores."""
CHUNK = 4096


def baseline_predictions(client: ShardClient, labels: Labels) -> dict[str, Array]:
    """By baseline, a class for each test node."""
    majority = int(np.bincount(labels.codes[labels.train]).argmax())
    pieces = chunks(labels.test, CHUNK)
    known = np.full(len(labels.codes) + 1, -1, np.int32)  # the last entry answers for dead ends
    known[labels.train] = labels.codes[labels.train]
    votes = [_vote(client, labels, known, nodes, majority) for nodes in pieces]
    predictions = {
        "majority": np.full(len(labels.test), majority),
        "neighbour_vote": np.concatenate(votes),
    }
    if info := client.store.node_info(labels.node_type).features:

        def features(nodes: Nodes) -> Any:
            rows = client.viewing(half=False).ask(Features(labels.node_type), nodes)
            if isinstance(rows, Ragged):
                return csr_array((*rows.columns[::-1], rows.offsets), (len(nodes), info.width))
            return rows

        most = max(100, FITTED_NUMBERS // (info.width + len(labels.classes)))
        fit = keyed_subset(labels.train, most, "features")
        with warnings.catch_warnings(action="ignore"):
            linear = RidgeClassifier(alpha=10).fit(features(fit), labels.codes[fit])
        predictions["features"] = np.concatenate([linear.predict(features(n)) for n in pieces])
    return predictions


def _vote(client: ShardClient, labels: Labels, known: Array, nodes: Nodes, fallback: int) -> Array:
    """The commonest training label at the ends of walks along the default metapaths."""
    # Half a vote for the fallback decides where no walk meets a label.
    voters, classes, weights = [np.arange(len(nodes))], [np.full(len(nodes), fallback)], [0.5]
    for path in default_views(client.schema, labels.node_type):
        key = derive_key("vote", *path)
        met = known[random_walks(client, np.repeat(nodes, WALKS), path, len(path), key)[:, -1]]
        voters.append(np.flatnonzero(met >= 0) // WALKS)
        classes.append(met[met >= 0])
        weights.append(1)
    counts = np.repeat(weights, [len(part) for part in voters])
    tally = csr_array((counts, (np.concatenate(voters), np.concatenate(classes))))
    return tally.argmax(axis=1).ravel()
