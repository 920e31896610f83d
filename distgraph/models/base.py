"""The model protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import msgspec
import torch
from torch import nn

from distgraph.sampling.client import ShardClient
from distgraph.sampling.stages import InputKind, Stage
from distgraph.schema.graph import Relation
from distgraph.settings import Rate, Settings, Weight

Width = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Layers = Annotated[int, msgspec.Meta(ge=1, le=16)]


class ModelSettings(Settings, frozen=True, kw_only=True):
    name: str
    width: Width = 64
    layers: Layers = 1
    dropout: Rate = 0.5
    inputs: InputKind | list[InputKind] | dict[str, InputKind | list[InputKind]] | None = None
    """For all node types, or by type."""
    id_spread: Weight = 0.01
    """Small, because a node that training never reaches keeps its random row."""
    structural_width: Width = 64


@dataclass(frozen=True)
class Needs:
    """What a task asks of a model."""

    graph: ShardClient
    node_types: Sequence[str]
    """The types to embed."""
    featureless: Sequence[InputKind]
    """The default inputs of a type without attributes."""


class Model(nn.Module):
    """A model declares stages; sampling, training and inference do the rest.

    A subclass is built as `Model(settings, needs)` and fills in `embeddings`.
    """

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: Any, needs: Needs) -> None:
        super().__init__()
        for name in settings.inputs if isinstance(settings.inputs, dict) else ():
            needs.graph.schema.check_node_type(name, "Config key model.inputs")
        self.settings = settings
        """A subclass replaces these when it chooses values that the user left open."""
        self.width: int = settings.width
        """Of the embeddings."""
        self.embeddings: dict[str, Stage] = {}
        """For each type needed, the stage that gives [n, width] or [n, relations, width]."""
        self.relations: list[Relation] = []
        """The relations along the middle axis of multi-embeddings; otherwise empty."""
        self.seed_losses: dict[str, Mapping[str, Stage]] = {}
        """Named loss terms: for each type needed, a stage with each seed's loss, [n, 1]."""

    def regularisers(self) -> dict[str, torch.Tensor]:
        """Named loss terms that depend on the weights alone."""
        return {}

    def training_stages(self) -> list[Stage]:
        terms = (stage for stages in self.seed_losses.values() for stage in stages.values())
        return [*self.embeddings.values(), *terms]
