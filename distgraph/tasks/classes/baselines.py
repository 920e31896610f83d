"""Trivial classifiers, fitted to the training nodes, that a model has to beat."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import RidgeClassifier

from distgraph.arrays import Array, Nodes, chunks
from distgraph.sampling.client import ShardClient
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.classes.votes import Votes
from distgraph.tasks.nodes.baselines import CHUNK, PENALTY, WALKS, fit_to_features


def baseline_predictions(client: ShardClient, labels: Labels) -> dict[str, Array]:
    """By baseline, a class for each test node."""
    majority = int(np.bincount(labels.codes[labels.train]).argmax())
    pieces = chunks(labels.test, CHUNK)
    votes = Votes(client, labels, WALKS)
    predictions = {
        "majority": np.full(len(labels.test), majority),
        "neighbour_vote": np.concatenate([_vote(votes, nodes, majority) for nodes in pieces]),
    }
    known = labels.node_type, labels.train, labels.codes.take, len(labels.classes)
    if linear := fit_to_features(RidgeClassifier(PENALTY), client, *known):
        predictions["features"] = linear(labels.test)
    return predictions


def _vote(votes: Votes, nodes: Nodes, fallback: int) -> Array:
    """The commonest training label at the ends of walks along the default metapaths."""
    # Half a vote for the fallback decides where no walk meets a label.
    cast = [(np.arange(len(nodes)), np.full(len(nodes), fallback))]
    cast += [votes.along(path, nodes) for path in votes.paths]
    voters, classes = map(np.concatenate, zip(*cast, strict=True))
    counts = np.where(np.arange(len(voters)) < len(nodes), 0.5, 1)
    return csr_array((counts, (voters, classes))).argmax(axis=1).ravel()
