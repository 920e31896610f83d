"""MAGNN (Fu et al., 2020): attention over each metapath's instances, then over the metapaths."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.base import Model, Needs
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.models.instance_attention import (
    InstanceAttention,
    InstanceEncoder,
    InstanceEncoding,
    MostInstances,
)
from distgraph.models.view_attention import ViewAttention, stack_views
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.attention import Heads
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.dense import Dense
from distgraph.sampling.stages import Instances, Own, Stage
from distgraph.schema.graph import Metapath
from distgraph.settings import Rate, Weight


class MagnnSettings(ViewSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.7
    id_spread: Weight = 0.3
    heads: Heads = 8
    encoder: InstanceEncoding = "rotation"
    instances: MostInstances = 32
    """The most for each node and metapath."""


class Magnn(Model):
    settings_type = MagnnSettings

    def __init__(self, settings: MagnnSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, width = needs.graph.schema, settings.width
        views, joined = Views(settings, schema), settings.heads * width
        encoders = [
            InstanceEncoder(schema, width, settings.encoder) for _ in range(settings.layers)
        ]
        self.parts = nn.ModuleList(encoders)

        @cache
        def after(layers: int, node_type: str) -> Stage:
            if not layers:
                inputs = input_reads(settings, needs, node_type, mapped=True)
                self.parts.append(InputMap(inputs, width, settings.dropout, input_gain(inputs)))
                return Stage(f"input/{node_type}", node_type, inputs, self.parts[-1])
            paths, own = views.of(node_type), Own(after(layers - 1, node_type))
            reads = [
                Instances(path, tuple(after(layers - 1, s.end) for s in path), settings.instances)
                for path in paths
            ]
            layer = MagnnLayer(
                paths, encoders[layers - 1], settings, last=layers == settings.layers
            )
            mix = ViewAttention(views.names(node_type), joined)
            self.parts.extend([layer, mix])
            name = f"views{layers}/{node_type}"
            seen = Stage(name, node_type, (own, *reads), layer, len(paths) * (joined + 1))
            return mix.stage(seen, needs, layer.finish)

        self.embeddings = {kind: after(settings.layers, kind) for kind in needs.node_types}
        self.settings = views.resolved()


class MagnnLayer(nn.Module):
    """One node type's views, and the map from their mixture back to the width."""

    def __init__(
        self,
        paths: Sequence[Metapath],
        encoder: InstanceEncoder,
        settings: MagnnSettings,
        *,
        last: bool,
    ) -> None:
        super().__init__()
        # The bound method, so that the shared encoder's weights are registered only once.
        self.paths, self.encode, self.last = paths, encoder.forward, last
        self.attention = nn.ModuleList(
            InstanceAttention(settings.width, settings.heads, settings.dropout) for _ in paths
        )
        self.output = Dense(settings.heads * settings.width, settings.width)

    def forward(
        self, context: Context, own: torch.Tensor, *views: Sequence[Neighbourhood]
    ) -> torch.Tensor:
        pooled = [
            self.attention[n](context, own, self.encode(path, own, steps), steps[0].links, str(n))
            for n, (path, steps) in enumerate(zip(self.paths, views, strict=True))
        ]
        return stack_views(pooled, [steps[0].any() for steps in views])

    def finish(self, _context: Context, mixed: torch.Tensor) -> torch.Tensor:
        return self.output(mixed) if self.last else elu(self.output(mixed))
