"""R-GCN (Schlichtkrull et al., 2018): a weight for each relation and direction."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from distgraph.models.base import Layers, Model, ModelSettings, Needs, Width
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.nn.affine import Term, affine, product
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.handover import put
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.graph import Schema, Step


class RGcnSettings(ModelSettings, frozen=True, kw_only=True):
    layers: Layers = 2
    bases: Width | None = None
    """If set, each relation's weight is a mixture of this many shared ones."""


class RGcn(Model):
    settings_type = RGcnSettings

    def __init__(self, settings: RGcnSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema = needs.graph.schema
        self.inputs = nn.ModuleList()
        self.layers = nn.ModuleList(
            RGcnLayer(schema, settings, last=depth == settings.layers - 1)
            for depth in range(settings.layers)
        )

        @cache
        def after(depth: int, node_type: str) -> Stage:
            if not depth:
                reads = input_reads(settings, needs, node_type, mapped=True)
                self.inputs.append(
                    InputMap(reads, settings.width, settings.dropout, input_gain(reads))
                )
                return Stage(f"input/{node_type}", node_type, reads, self.inputs[-1], pooled=True)
            own, steps = Own(after(depth - 1, node_type)), schema.steps_from(node_type)
            around = (Along((step,), after(depth - 1, step.end)) for step in steps)
            compute = partial(self.layers[depth - 1], steps)
            return Stage(f"layer{depth}/{node_type}", node_type, (own, *around), compute)

        self.embeddings = {kind: after(settings.layers, kind) for kind in needs.node_types}


class RGcnLayer(nn.Module):
    """h W_0 + Σ_r mean_r(h) W_r + b, then ReLU and dropout unless it is the last layer."""

    def __init__(self, schema: Schema, settings: RGcnSettings, *, last: bool) -> None:
        super().__init__()
        steps = [step for kind in schema.node_types for step in schema.steps_from(kind)]
        self.number = {step: n for n, step in enumerate(steps)}
        self.dropout, self.last, width = settings.dropout, last, settings.width
        self.own, self.bias = glorot(width, width), nn.Parameter(torch.zeros(width))
        self.weights = glorot(settings.bases or len(steps), width, width)
        self.mixture = glorot(len(steps), settings.bases) if settings.bases else None

    def forward(
        self, steps: Sequence[Step], context: Context, own: torch.Tensor, *around: Neighbourhood
    ) -> torch.Tensor:
        numbers = put(np.array([self.number[step] for step in steps], np.int64), own.device)
        if self.mixture is None:
            weights = self.weights[numbers]
        else:
            weights = torch.tensordot(self.mixture[numbers], self.weights, dims=1)
        terms = [Term(own, self.own), *map(_message, around, weights)]
        then = context.dropping(0 if self.last else self.dropout)
        return affine(terms, self.bias, relu=not self.last, then=then)


def _message(near: Neighbourhood, weight: torch.Tensor) -> Term:
    """mean(values @ weight), multiplying on whichever side has fewer rows."""
    if near.means is None and len(near.values) < len(near.links):
        return Term(near.links @ product(near.values, weight), None)
    return Term(near.mean(), weight)
