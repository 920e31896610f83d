"""GCN (Kipf and Welling, 2017), on a graph whose relations or metapaths are merged into one."""

from functools import cache, partial

import torch
from torch import nn

from distgraph.models.base import Layers, Model, Needs
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Degree, Own, Stage


class GcnSettings(ViewSettings, frozen=True, kw_only=True):
    layers: Layers = 2


class Gcn(Model):
    """H' = ReLU(D^-1/2 (A + I) D^-1/2 H W + b). The first W is each node type's own."""

    settings_type = GcnSettings

    def __init__(self, settings: GcnSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        width, views = settings.width, Views(settings, needs.graph.schema)
        self.inputs = nn.ModuleList()
        self.weights = glorot(settings.layers - 1, width, width)
        self.biases = nn.Parameter(torch.zeros(settings.layers, width))

        @cache
        def degrees(node_type: str) -> Stage:
            reads = tuple(map(Degree, views.merged(node_type)))
            return Stage(f"degrees/{node_type}", node_type, reads, self._degrees, 1 + len(reads))

        @cache
        def sent(layer: int, node_type: str) -> Stage:
            """D^-1/2 H W."""
            name, degree = f"sent{layer}/{node_type}", Own(degrees(node_type))
            if layer:
                reads = degree, Own(after(layer - 1, node_type))
                return Stage(name, node_type, reads, partial(self._send, layer))
            inputs = input_reads(settings, needs, node_type, mapped=True)
            linear = InputMap(inputs, width, settings.dropout, input_gain(inputs))
            self.inputs.append(linear)
            return Stage(
                name, node_type, (degree, *inputs), lambda c, d, *x: linear(c, *x) * _scale(d)
            )

        @cache
        def after(layer: int, node_type: str) -> Stage:
            around = (Along(path, sent(layer, path[-1].end)) for path in views.merged(node_type))
            own = Own(degrees(node_type)), Own(sent(layer, node_type))
            return Stage(
                f"layer{layer}/{node_type}", node_type, (*own, *around), partial(self._sum, layer)
            )

        self.embeddings = {kind: after(settings.layers - 1, kind) for kind in needs.node_types}
        self.settings = views.resolved()

    def _degrees(self, context: Context, *each: torch.Tensor) -> torch.Tensor:
        """[nodes, 1 + paths]: the loop, then the neighbours along each path."""
        return torch.stack([self.biases.new_ones(len(context.nodes)), *each], dim=1)

    def _send(
        self, layer: int, context: Context, degrees: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        linear = context.linear(values, self.weights[layer - 1], self.settings.dropout)
        return linear * _scale(degrees)

    def _sum(
        self,
        layer: int,
        _context: Context,
        degrees: torch.Tensor,
        total: torch.Tensor,
        *around: Neighbourhood,
    ) -> torch.Tensor:
        # A mean times the degree, so that a sample estimates the sum over all neighbours.
        for path, near in enumerate(around, 1):
            total = torch.addcmul(total, degrees[:, path, None], near.mean())
        total = torch.addcmul(self.biases[layer], total, _scale(degrees))
        return total if layer == len(self.biases) - 1 else total.relu_()


def _scale(degrees: torch.Tensor) -> torch.Tensor:
    return degrees.sum(1, keepdim=True).rsqrt()
