"""What a node type starts from: attributes, learned ids, derived features or a mix."""

from collections.abc import Sequence

import torch
from torch import nn

from distgraph.errors import InputError
from distgraph.models.base import ModelSettings, Needs
from distgraph.nn.affine import Term, affine
from distgraph.nn.context import Context
from distgraph.nn.dropout import NO_DROPOUT, Dropout
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weights import glorot
from distgraph.sampling.motifs import MOTIFS
from distgraph.sampling.stages import Attributes, Derived, Input, Learned
from distgraph.sampling.stored_rows import StoredRows

WIDEST_RAW = 4
"""Dense inputs up to this many times the width can be used as they are."""
INPUT_GAIN = 0.1
"""A rare feature keeps its random starting weights, which are noise, so they start small."""


def input_reads(
    settings: ModelSettings, needs: Needs, node_type: str, *, mapped: bool = False
) -> tuple[Input, ...]:
    """`mapped` promises that an `InputMap` alone will read them."""
    info, given = needs.graph.store.node_info(node_type).features, settings.inputs
    chosen = given.get(node_type) if isinstance(given, dict) else given
    kinds = [chosen] if isinstance(chosen, str) else chosen
    reads: list[Input] = []
    for kind in dict.fromkeys(kinds or (["attributes"] if info else needs.featureless)):
        if kind == "ids":
            reads.append(Learned(settings.width, settings.id_spread))
        elif kind == "structural":
            reads.append(Derived("structural", settings.structural_width))
        elif kind == "motifs":
            reads.append(Derived("motifs", len(MOTIFS) * len(needs.graph.schema.relations)))
        elif info:
            reads.append(Attributes(info.width, info.sparse, mapped))
        else:
            raise InputError(
                f"Config key model.inputs asks for attributes, but nodes/{node_type} has no "
                "feature columns. Add some, or use ids, structural or motifs."
            )
    return tuple(reads)


def input_gain(reads: Sequence[Input]) -> float:
    """Small only for sparse attributes. A small map of dense inputs slows a link loss."""
    return INPUT_GAIN if _any_sparse(reads) else 1


class InputMap(nn.Module):
    """The sum of the inputs, each dropped out and brought to `width`. A table has it already."""

    def __init__(self, reads: Sequence[Input], width: int, dropout: float, gain: float = 1) -> None:
        super().__init__()
        self.width, self.dropout = width, dropout
        self.weights = nn.ParameterDict(
            {
                str(position): glorot(read.width, width, gain=gain)
                for position, read in enumerate(reads)
                if not isinstance(read, Learned)
            }
        )
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(
        self,
        context: Context,
        *inputs: torch.Tensor | SparseMatrix | StoredRows,
        relu: bool = False,
        then: Dropout = NO_DROPOUT,
    ) -> torch.Tensor:
        """`relu` and `then` are applied to the sum, in that order."""
        total: torch.Tensor = self.bias
        terms = []
        for position, values in enumerate(inputs):
            site = str(position)
            if isinstance(values, SparseMatrix):
                total = total + context.linear(values, self.weights[site], self.dropout, site)
            else:
                dropout = context.dropping(self.dropout, site)
                terms.append(Term(values, self.weights.get(site), dropout))
        return affine(terms, total, relu=relu, then=then, pool=context.pool)


class JoinedInputs(nn.Module):
    """The inputs side by side, for layers that average first and transform after."""

    def __init__(self, reads: Sequence[Input]) -> None:
        super().__init__()
        self.width = sum(read.width for read in reads)

    def forward(self, _context: Context, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)


def narrow_inputs(reads: Sequence[Input], settings: ModelSettings) -> InputMap | JoinedInputs:
    """Map only what is too sparse or too wide to be passed along edges."""
    joined = JoinedInputs(reads)
    if _any_sparse(reads) or joined.width > WIDEST_RAW * settings.width:
        return InputMap(reads, settings.width, settings.dropout)
    return joined


def _any_sparse(reads: Sequence[Input]) -> bool:
    return any(isinstance(read, Attributes) and read.sparse for read in reads)
