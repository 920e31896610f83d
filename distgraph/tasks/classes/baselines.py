"""Trivial classifiers, fitted to the training nodes, that a model has to beat."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import RidgeClassifier

from distgraph.arrays import Array, Nodes, chunks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import Features
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.ragged import Ragged
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.classes.votes import Votes

WALKS = 32
"""For each node and view, in the neighbours' vote."""
FITTED_NUMBERS = 5_000_000
"""The linear baseline is fitted to as many nodes as give this many features and class scores."""
CHUNK = 4096


def baseline_predictions(client: ShardClient, labels: Labels) -> dict[str, Array]:
    """By baseline, a class for each test node."""
    majority = int(np.bincount(labels.codes[labels.train]).argmax())
    pieces = chunks(labels.test, CHUNK)
    votes = Votes(client, labels, WALKS)
    predictions = {
        "majority": np.full(len(labels.test), majority),
        "neighbour_vote": np.concatenate([_vote(votes, nodes, majority) for nodes in pieces]),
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


def _vote(votes: Votes, nodes: Nodes, fallback: int) -> Array:
    """The commonest training label at the ends of walks along the default metapaths."""
    # Half a vote for the fallback decides where no walk meets a label.
    cast = [(np.arange(len(nodes)), np.full(len(nodes), fallback))]
    cast += [votes.along(path, nodes) for path in votes.paths]
    voters, classes = map(np.concatenate, zip(*cast, strict=True))
    counts = np.where(np.arange(len(voters)) < len(nodes), 0.5, 1)
    return csr_array((counts, (voters, classes))).argmax(axis=1).ravel()
