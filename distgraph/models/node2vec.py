"""node2vec (Grover and Leskovec, 2016): DeepWalk with steps that depend on the one before."""

from distgraph.models.deepwalk import DeepWalk, DeepWalkSettings
from distgraph.settings import Positive


class Node2VecSettings(DeepWalkSettings, frozen=True, kw_only=True):
    p: Positive = 2.0
    """A step back has the weight 1/p."""
    q: Positive = 0.5
    """A step to a node that is no neighbour of the last one has the weight 1/q."""


class Node2Vec(DeepWalk):
    settings_type = Node2VecSettings
