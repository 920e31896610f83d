"""The model protocol."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import torch
from torch import nn

from distgraph.sampling.stages import Stage
from distgraph.settings import Rate, Settings
from distgraph.store.reader import Store

Width = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Layers = Annotated[int, msgspec.Meta(ge=1, le=16)]


class ModelSettings(Settings, frozen=True, kw_only=True):
    name: str
    width: Width = 64
    layers: Layers = 1
    dropout: Rate = 0.5
    inputs: dict[str, Literal["attributes", "ids"]] = msgspec.field(default_factory=dict)
    """What a node type starts from. The default is its attributes, or ids if it has none."""


class Model(nn.Module):
    """A model declares stages; sampling, training and inference do the rest.

    A subclass is built as `Model(settings, store, node_types)` and fills in `embeddings`.
    """

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings
    learning_rate: ClassVar[float] = 0.005
    prior: ClassVar[float] = 0.5
    """The default weight decay is this over the number of examples: more data needs less."""

    def __init__(self, settings: Any, store: Store, node_types: Sequence[str]) -> None:
        super().__init__()
        for name in settings.inputs:
            store.schema.check_node_type(name, "Config key model.inputs")
        self.settings = settings
        """A subclass replaces these when it chooses values that the user left open."""
        self.embeddings: dict[str, Stage] = {}
        """For each of `node_types`, the stage that gives [n, width] or [n, relations, width]."""
        self.seed_losses: dict[str, Mapping[str, Stage]] = {}
        """Named loss terms: for each of `node_types`, a stage with each seed's loss, [n, 1]."""

    def regularisers(self) -> dict[str, torch.Tensor]:
        """Named loss terms that depend on the weights alone."""
        return {}

    def training_stages(self) -> list[Stage]:
        terms = (stage for stages in self.seed_losses.values() for stage in stages.values())
        return [*self.embeddings.values(), *terms]


def glorot(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """A weight whose last two axes are inputs and outputs."""
    return nn.Parameter(torch.randn(shape) * gain * (2 / (shape[-2] + shape[-1])) ** 0.5)
