"""All that a user's own model needs, in one place. docs/own-model.md explains it."""

from distgraph.models.base import Model, ModelSettings, Needs
from distgraph.models.inputs import InputMap, input_reads
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Attributes, BatchMean, Degree, Learned, Own, Stage
from distgraph.schema.metapaths import parse_metapath

__all__ = [
    "Along",
    "Attributes",
    "BatchMean",
    "Context",
    "Degree",
    "InputMap",
    "Learned",
    "Model",
    "ModelSettings",
    "Needs",
    "Neighbourhood",
    "Own",
    "Stage",
    "input_reads",
    "parse_metapath",
]
