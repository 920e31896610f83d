"""R-GraphSAGE: GraphSAGE's mean aggregator (Hamilton et al., 2017) with a weight a relation."""

from functools import cache

import torch
from torch import nn

from distgraph.models.base import Layers, Model, ModelSettings, Needs
from distgraph.models.inputs import InputMap, JoinedInputs, input_reads, narrow_inputs
from distgraph.nn.affine import Term, affine
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, AttributeMean, Attributes, Own, Read, Stage, unchanged
from distgraph.schema.graph import Step


class RGraphSageSettings(ModelSettings, frozen=True, kw_only=True):
    layers: Layers = 2


class RGraphSage(Model):
    settings_type = RGraphSageSettings

    def __init__(self, settings: RGraphSageSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, node_types = needs.graph.schema, needs.node_types
        self.parts = nn.ModuleList()
        widths: dict[Stage, int] = {}

        @cache
        def first(node_type: str) -> Stage | Attributes:
            """Dense attributes need no stage: shards average them where they lie, if unweighted."""
            reads = input_reads(settings, needs, node_type)
            inputs = narrow_inputs(reads, settings)
            as_given = isinstance(inputs, JoinedInputs) and len(reads) == 1
            if as_given and isinstance(reads[0], Attributes) and not needs.graph.view.weighted:
                return reads[0]
            self.parts.append(inputs)
            compute = unchanged if as_given else inputs
            pooled = isinstance(inputs, InputMap) or as_given
            stage = Stage(f"input/{node_type}", node_type, reads, compute, pooled=pooled)
            widths[stage] = inputs.width
            return stage

        def read(layers: int, node_type: str, step: Step | None) -> tuple[Read, int]:
            source = after(layers, node_type) if layers else first(node_type)
            if isinstance(source, Attributes):
                return AttributeMean((step,), source.width) if step else source, source.width
            return Along((step,), source) if step else Own(source), widths.get(
                source, settings.width
            )

        @cache
        def after(layers: int, node_type: str) -> Stage:
            around = (read(layers - 1, step.end, step) for step in schema.steps_from(node_type))
            reads, sizes = zip(read(layers - 1, node_type, None), *around, strict=True)
            self.parts.append(SageLayer(list(sizes), settings, last=layers == settings.layers))
            return Stage(f"layer{layers}/{node_type}", node_type, reads, self.parts[-1])

        self.embeddings = {kind: after(settings.layers, kind) for kind in node_types}


class SageLayer(nn.Module):
    """h W_0 + Σ_r mean_r(h) W_r + b, then ReLU unless it is the last layer."""

    def __init__(self, sizes: list[int], settings: ModelSettings, *, last: bool) -> None:
        super().__init__()
        self.sizes, self.dropout, self.last = sizes, settings.dropout, last
        self.weight = glorot(sum(sizes), settings.width)
        self.bias = nn.Parameter(torch.zeros(settings.width))

    def forward(self, context: Context, *given: torch.Tensor | Neighbourhood) -> torch.Tensor:
        parts = [part.mean() if isinstance(part, Neighbourhood) else part for part in given]
        terms = [
            Term(parts[site], weight, context.dropping(self.dropout, str(site)))
            for site, weight in enumerate(self.weight.split(self.sizes))
        ]
        return affine(terms, self.bias, relu=not self.last)
