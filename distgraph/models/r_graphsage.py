"""R-GraphSAGE: GraphSAGE's mean aggregator (Hamilton et al., 2017) with a weight a relation."""

from functools import cache

import torch
from torch import nn

from distgraph.models.base import Layers, Model, ModelSettings, Needs, glorot
from distgraph.models.inputs import input_reads, narrow_inputs
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Own, Stage


class RGraphSageSettings(ModelSettings, frozen=True, kw_only=True):
    layers: Layers = 2


class RGraphSage(Model):
    settings_type = RGraphSageSettings

    def __init__(self, settings: RGraphSageSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, node_types = needs.graph.schema, needs.node_types
        self.parts = nn.ModuleList()
        widths: dict[Stage, int] = {}

        def first(node_type: str) -> Stage:
            reads = input_reads(settings, needs, node_type)
            inputs = narrow_inputs(reads, settings)
            self.parts.append(inputs)
            stage = Stage(f"input/{node_type}", node_type, reads, inputs)
            widths[stage] = inputs.width
            return stage

        @cache
        def after(layers: int, node_type: str) -> Stage:
            if not layers:
                return first(node_type)
            own = Own(after(layers - 1, node_type))
            steps = schema.steps_from(node_type)
            around = [Along((step,), after(layers - 1, step.end)) for step in steps]
            sources = [own.source, *(read.source for read in around)]
            sizes = [widths.get(source, settings.width) for source in sources]
            self.parts.append(SageLayer(sizes, settings, last=layers == settings.layers))
            return Stage(f"layer{layers}/{node_type}", node_type, (own, *around), self.parts[-1])

        self.embeddings = {kind: after(settings.layers, kind) for kind in node_types}


class SageLayer(nn.Module):
    """h W_0 + Σ_r mean_r(h) W_r + b, then ReLU unless it is the last layer."""

    def __init__(self, sizes: list[int], settings: ModelSettings, *, last: bool) -> None:
        super().__init__()
        self.sizes, self.dropout, self.last = sizes, settings.dropout, last
        self.weight = glorot(sum(sizes), settings.width)
        self.bias = nn.Parameter(torch.zeros(settings.width))

    def forward(self, context: Context, own: torch.Tensor, *around: Neighbourhood) -> torch.Tensor:
        parts = [own, *(neighbours.mean() for neighbours in around)]
        total: torch.Tensor = self.bias
        for site, (part, weight) in enumerate(
            zip(parts, self.weight.split(self.sizes), strict=True)
        ):
            total = torch.addmm(total, context.dropout(part, self.dropout, str(site)), weight)
        return total if self.last else total.relu_()
