"""The first stage of every model: a node's attributes, or its row in a learnable table."""

import torch
from torch import nn

from distgraph.errors import InputError
from distgraph.models.base import ModelSettings, glorot
from distgraph.nn.context import Context
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.stages import Attributes, Learned
from distgraph.store.reader import Store

SPREAD = 0.01
"""Small, because a node that training never reaches keeps its random row."""


def input_read(settings: ModelSettings, store: Store, node_type: str) -> Attributes | Learned:
    info = store.node_info(node_type)
    choice = settings.inputs.get(node_type, "attributes" if info.features else "ids")
    if choice == "ids":
        return Learned(settings.width, SPREAD)
    if not info.features:
        raise InputError(
            f"Config key model.inputs.{node_type} is 'attributes', but nodes/{node_type} has no "
            "feature columns. Add some, or use 'ids'."
        )
    return Attributes(info.features.width)


class InputMap(nn.Module):
    """Brings an input to `width`, after dropout. A table is that wide already."""

    def __init__(
        self, read: Attributes | Learned, width: int, dropout: float, gain: float = 1
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.weight = glorot(read.width, width, gain=gain) if isinstance(read, Attributes) else None
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, context: Context, values: torch.Tensor | SparseMatrix) -> torch.Tensor:
        if self.weight is not None:
            return context.linear(values, self.weight, self.dropout) + self.bias
        assert isinstance(values, torch.Tensor)
        return context.dropout(values, self.dropout, "features") + self.bias
