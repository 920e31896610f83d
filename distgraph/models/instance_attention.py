"""MAGNN's view of a node: encode each instance of a metapath, then attend over the instances."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
import torch
from torch import nn
from torch.nn.functional import elu, leaky_relu

from distgraph.nn.affine import product
from distgraph.nn.attention import SLOPE
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.entries import entry_softmax, entry_sums
from distgraph.nn.handover import put
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weights import glorot
from distgraph.schema.graph import Metapath, Schema

InstanceEncoding = Literal["rotation", "mean", "linear"]
MostInstances = Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class InstanceEncoder(nn.Module):
    """The mean of an instance's vectors: as they are, through a matrix, or each turned by the
    relations between it and the instance's start. One encoder serves all metapaths."""

    def __init__(self, schema: Schema, width: int, kind: InstanceEncoding = "rotation") -> None:
        super().__init__()
        self.kind, self.relations = kind, schema.relations
        if kind == "rotation":
            self.angles = nn.Parameter(torch.zeros(len(schema.relations), width // 2))
        elif kind == "linear":
            self.weight = glorot(width, width)

    def forward(
        self, path: Metapath, own: torch.Tensor, steps: Sequence[Neighbourhood]
    ) -> torch.Tensor:
        """[instances, width], from what an `Instances` read gives."""
        # Every encoding is linear, so nodes are transformed once, not once an instance.
        parts = [own, *(step.values for step in steps)]
        if self.kind == "rotation":
            turns = [
                self.angles[self.relations.index(s.relation)] * (-1) ** s.reverse for s in path
            ]
            parts[1:] = map(_rotated, parts[1:], torch.stack(turns).cumsum(0))
        elif self.kind == "linear":
            parts = [product(part, self.weight) for part in parts]
        columns = [steps[0].links.owners, *(step.links.columns for step in steps)]
        starts = np.cumsum([0, *map(len, parts)], dtype=np.int32)
        members = (np.stack(columns, axis=1) + starts[:-1]).ravel()
        offsets = np.arange(0, len(members) + 1, len(parts))
        return SparseMatrix(offsets, members, int(starts[-1])) @ torch.cat(parts)


class InstanceAttention(nn.Module):
    """ELU(Σ_k softmax_k(LeakyReLU(a · [own, instance_k])) instance_k), for each head's a."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.own, self.their = glorot(width, heads), glorot(width, heads)

    def forward(
        self,
        context: Context,
        own: torch.Tensor,
        instances: torch.Tensor,
        links: SparseMatrix,
        site: str = "",
    ) -> torch.Tensor:
        """[nodes, heads * width]; zero without instances. `links` are those of any step."""
        owners = put(links.owners.astype(np.int64), own.device)
        scores = torch.addmm((own @ self.own).index_select(0, owners), instances, self.their)
        weights = entry_softmax(leaky_relu(scores, SLOPE), links.owners, len(own))
        weights = context.entry_dropout(weights, links.offsets, self.dropout, f"instances/{site}")
        each = SparseMatrix(links.offsets, np.arange(len(owners), dtype=np.int32), len(owners))
        return elu(entry_sums(weights, instances[:, None], each).flatten(1))


def _rotated(values: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    """The two halves are real and imaginary parts. An odd last column stays as it is."""
    # One product with a matrix is quicker than seven passes over halves of rows.
    cos, sin = angles.cos().diag(), angles.sin().diag()
    turn = torch.cat([torch.cat([cos, sin], dim=1), torch.cat([-sin, cos], dim=1)])
    return product(values, torch.block_diag(turn, values.new_ones(values.shape[1] % 2).diag()))
