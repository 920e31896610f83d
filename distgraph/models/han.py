"""HAN (Wang et al., 2019): attention over each metapath's far ends, then over the metapaths."""

from functools import cache, partial

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.base import Model, Needs
from distgraph.models.inputs import InputMap, input_gain, input_reads
from distgraph.models.view_attention import ViewAttention, stack_views
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.attention import GraphAttention, Heads, head_count
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Attributes, Input, Own, Stage
from distgraph.settings import Rate


class HanSettings(ViewSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.6
    heads: Heads | None = None


class Han(Model):
    settings_type = HanSettings

    def __init__(self, settings: HanSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        width, views = settings.width, Views(settings, needs.graph.schema)
        heads, drop = head_count(settings.heads, width), settings.dropout
        self.parts = nn.ModuleList()

        @cache
        def projected(layer: int, node_type: str) -> Stage:
            """What `layer` attends over. Only the embedded types have earlier layers."""
            if layer > 1 and node_type not in needs.node_types:
                return projected(1, node_type)
            inputs: tuple[Input, ...] = (
                input_reads(settings, needs, node_type) if layer == 1 else (Attributes(width),)
            )
            reads = inputs if layer == 1 else (Own(after(layer - 1, node_type)),)
            self.parts.append(InputMap(inputs, width, drop, input_gain(inputs)))
            return Stage(f"projected{layer}/{node_type}", node_type, reads, self.parts[-1])

        @cache
        def after(layer: int, node_type: str) -> Stage:
            paths, own = views.of(node_type), Own(projected(layer, node_type))
            around = [
                Along(path, projected(layer, path[-1].end), loop=path[-1].end == node_type)
                for path in paths
            ]
            han = HanViews(GraphAttention(width, heads, drop) for _ in paths)
            mix = ViewAttention(views.names(node_type), width)
            self.parts.extend([han, mix])
            name = f"views{layer}/{node_type}"
            seen = Stage(name, node_type, (own, *around), han, len(paths) * (width + 1))
            return mix.stage(seen, needs, partial(Context.dropout, rate=drop))

        self.embeddings = {kind: after(settings.layers, kind) for kind in needs.node_types}
        self.settings = views.resolved()


class HanViews(nn.ModuleList):
    """One graph attention for each view."""

    def forward(self, context: Context, own: torch.Tensor, *around: Neighbourhood) -> torch.Tensor:
        views = [elu(self[n](context, own, near, str(n))) for n, near in enumerate(around)]
        return stack_views(views, [near.any() for near in around])
