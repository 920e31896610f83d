"""GAT (Veličković et al., 2018), on a graph whose relations or metapaths are merged into one."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.base import Layers, Model, Needs
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.attention import GraphAttention, Heads, head_count
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.sparse import SparseMatrix, side_by_side
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.settings import Rate


class GatSettings(ViewSettings, frozen=True, kw_only=True):
    layers: Layers = 2
    dropout: Rate = 0.6
    heads: Heads | None = None


class Gat(Model):
    """h_i' = ELU(Σ_j attention_ij h_j W + b) for each head. The first W is each node type's own."""

    settings_type = GatSettings

    def __init__(self, settings: GatSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        width, views = settings.width, Views(settings, needs.graph.schema)
        heads, drop = head_count(settings.heads, width), settings.dropout
        self.inputs = nn.ModuleList()
        self.weights = glorot(settings.layers - 1, width, width)
        self.biases = nn.Parameter(torch.zeros(settings.layers, width))
        self.attention = nn.ModuleList(GraphAttention(width, heads, drop) for _ in self.biases)

        @cache
        def projected(layer: int, node_type: str) -> Stage:
            name = f"projected{layer}/{node_type}"
            if layer:
                below = Own(after(layer - 1, node_type))
                return Stage(name, node_type, (below,), partial(self._project, layer))
            reads = input_reads(settings, needs, node_type, mapped=True)
            self.inputs.append(InputMap(reads, width, drop, input_gain(reads)))
            return Stage(name, node_type, reads, self.inputs[-1])

        @cache
        def after(layer: int, node_type: str) -> Stage:
            own, paths = projected(layer, node_type), views.merged(node_type)
            # The node attends to itself once: among the ends of a path that returns, if any does.
            home = next((path for path in paths if path[-1].end == node_type), None)
            around = (Along(p, projected(layer, p[-1].end), loop=p == home) for p in paths)
            compute = partial(self._attend, layer, home is None)
            return Stage(f"layer{layer}/{node_type}", node_type, (Own(own), *around), compute)

        self.embeddings = {kind: after(settings.layers - 1, kind) for kind in needs.node_types}
        self.settings = views.resolved()

    def _project(self, layer: int, context: Context, values: torch.Tensor) -> torch.Tensor:
        return context.linear(values, self.weights[layer - 1], self.settings.dropout)

    def _attend(
        self,
        layer: int,
        add_loops: bool,
        context: Context,
        own: torch.Tensor,
        *around: Neighbourhood,
    ) -> torch.Tensor:
        if add_loops:
            rows = np.arange(len(own) + 1)
            loops = SparseMatrix(rows, rows[:-1].astype(np.int32), len(own))
            around = (*around, Neighbourhood(context.nodes, own, loops))
        mixed = self.attention[layer](context, own, _merged(around)) + self.biases[layer]
        return mixed if layer == len(self.biases) - 1 else elu(mixed)


def _merged(parts: Sequence[Neighbourhood]) -> Neighbourhood:
    """All the parts' neighbours in one list a node. Values that parts share are kept once."""
    if len(parts) == 1:
        return parts[0]
    distinct = {id(part.values): part for part in parts}
    sizes = [len(part.nodes) for part in distinct.values()]
    starts = dict(zip(distinct, np.cumsum([0, *sizes]).tolist(), strict=False))
    links = side_by_side([(part.links, starts[id(part.values)]) for part in parts], sum(sizes))
    nodes = np.concatenate([part.nodes for part in distinct.values()])
    return Neighbourhood(nodes, torch.cat([part.values for part in distinct.values()]), links)
