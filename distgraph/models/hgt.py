"""HGT (Hu et al., 2020): dot-product attention, with maps by node type and by relation."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn.functional import gelu

from distgraph.models.base import Layers, Model, ModelSettings, Needs
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.nn.affine import Term, affine, product
from distgraph.nn.attention import Heads, head_count
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.dense import Dense
from distgraph.nn.entries import entry_dots, entry_softmax, entry_sums
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.metapaths import format_metapath
from distgraph.settings import Rate, Weight

GATE_START, NORM_START = 2.0, 0.2
"""A layer starts quiet, and mostly from its neighbours. Otherwise a few steps fit the labels to
each node's own attributes, and training stops before the graph has been used."""


class HgtSettings(ModelSettings, frozen=True, kw_only=True):
    layers: Layers = 2
    dropout: Rate = 0.7
    heads: Heads | None = None
    id_spread: Weight = 0.3
    """Large, because attention cannot tell apart nodes that all start near zero."""


class Hgt(Model):
    settings_type = HgtSettings

    def __init__(self, settings: HgtSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, width = needs.graph.schema, settings.width
        heads, self.parts = head_count(settings.heads, width), nn.ModuleList()

        @cache
        def offered(depth: int, node_type: str) -> Stage:
            name, below = f"offered{depth}/{node_type}", Own(after(depth, node_type))
            self.parts.append(Offer(width))
            return Stage(name, node_type, (below,), self.parts[-1], 2 * width)

        @cache
        def after(depth: int, node_type: str) -> Stage:
            if not depth:
                reads = input_reads(settings, needs, node_type, mapped=True)
                linear = InputMap(reads, width, settings.dropout, input_gain(reads))
                self.parts.append(linear)
                return Stage(f"input/{node_type}", node_type, reads, lambda *x: linear(*x).tanh())
            own, steps = Own(after(depth - 1, node_type)), schema.steps_from(node_type)
            around = [Along((step,), offered(depth - 1, step.end)) for step in steps]
            names = [format_metapath((step,), schema) for step in steps]
            self.parts.append(HgtLayer(names, width, heads, settings.dropout))
            return Stage(f"layer{depth}/{node_type}", node_type, (own, *around), self.parts[-1])

        self.embeddings = {kind: after(settings.layers, kind) for kind in needs.node_types}


class Offer(nn.Module):
    """A node's keys, then its values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = _linear(torch.cat([glorot(width, width), torch.eye(width)]))

    def forward(self, _context: Context, own: torch.Tensor) -> torch.Tensor:
        return self.linear(own)


class HgtLayer(nn.Module):
    """What one node type does with its relations' keys K and values V.

    w = softmax(K_j A_r · Q_i μ_r / √size), over the neighbours of all relations together, and
    h' = LayerNorm(lerp(h, Linear(GELU(Σ w V_j M_r)), gate)). The maps of values start as the
    identity and the queries small, so that an untrained layer already averages the neighbours.
    """

    def __init__(self, relations: Sequence[str], width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.relations, self.dropout, self.shape = relations, dropout, (heads, width // heads)
        self.query, self.output = _linear(glorot(width, width) / 4), _linear(torch.eye(width))
        same = torch.eye(width // heads).repeat(len(relations), heads, 1, 1)
        self.attention, self.message = nn.Parameter(same), nn.Parameter(same.clone())
        self.prior = nn.Parameter(torch.ones(len(relations), heads))
        self.gate, self.norm = nn.Parameter(torch.tensor(GATE_START)), nn.LayerNorm(width)
        nn.init.constant_(self.norm.weight, NORM_START)

    def forward(self, context: Context, own: torch.Tensor, *around: Neighbourhood) -> torch.Tensor:
        total = self._gather(context, own, around) if around else torch.zeros_like(own)
        update = context.dropout(self.output(gelu(total)), self.dropout)
        return self.norm(torch.lerp(own, update.to(own), self.gate.sigmoid()))

    def _gather(
        self, context: Context, own: torch.Tensor, around: Sequence[Neighbourhood]
    ) -> torch.Tensor:
        # A_r goes on the queries and M_r on the sums: a sample has far more neighbours than nodes.
        # As block-diagonal matrices they are one large product, which beats many tiny ones.
        queries, scale = self.query(own), self.prior[..., None, None] / self.shape[1] ** 0.5
        offered = {id(near.values): near.values for near in around}
        halves = {
            source: [half.contiguous() for half in both.unflatten(1, (2, *self.shape)).unbind(1)]
            for source, both in offered.items()
        }
        scores = []
        for near, attention in zip(around, self.attention * scale, strict=True):
            asked = product(queries, torch.block_diag(*attention).T).unflatten(1, self.shape)
            scores.append(entry_dots(asked, halves[id(near.values)][0], near.links))
        owners = np.concatenate([near.links.owners for near in around])
        weights = entry_softmax(torch.cat(scores), owners, len(own)).split([*map(len, scores)])
        if context.watch:
            shares = map(_share, weights, (near.links for near in around))
            context.watch(self.relations, torch.stack([*shares], dim=1))
        terms = []
        for near, weight, message in zip(around, weights, self.message, strict=True):
            summed = entry_sums(weight, halves[id(near.values)][1], near.links)
            terms.append(Term(summed.flatten(1), torch.block_diag(*message)))
        return affine(terms, own.new_zeros(own.shape[1]))


def _linear(weight: torch.Tensor) -> Dense:
    linear = Dense(*weight.T.shape)
    linear.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})
    return linear


def _share(weights: torch.Tensor, links: SparseMatrix) -> torch.Tensor:
    """[nodes]: the attention that goes to one relation, as the mean over heads."""
    return entry_sums(weights, weights.new_ones(links.width, 1, 1), links).mean((1, 2))
