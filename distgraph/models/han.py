"""HAN (Wang et al., 2019): attention over each metapath's far ends, then over the metapaths."""

from functools import cache

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.errors import InputError
from distgraph.models.base import Model, Needs
from distgraph.models.inputs import InputMap, input_reads
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.attention import attend
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Attributes, BatchMean, Own, Stage
from distgraph.settings import Count, Rate

SEMANTIC_WIDTH = 128


class HanSettings(ViewSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.6
    heads: Count | None = None


class Han(Model):
    settings_type = HanSettings

    def __init__(self, settings: HanSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, node_types = needs.graph.schema, needs.node_types
        width, views = settings.width, Views(settings, schema)
        heads = settings.heads or next(count for count in (8, 4, 2, 1) if width % count == 0)
        if width % heads:
            raise InputError(
                f"model.width ({width}) must be a multiple of model.heads ({heads}). Change either."
            )
        self.parts = nn.ModuleList()

        @cache
        def projected(layer: int, node_type: str) -> Stage:
            """What `layer` attends over. Only the embedded types have earlier layers."""
            name = f"projected{layer}/{node_type}"
            if layer > 1 and node_type in node_types:
                below = Own(after(layer - 1, node_type))
                self.parts.append(InputMap([Attributes(width)], width, settings.dropout))
                return Stage(name, node_type, (below,), self.parts[-1])
            if layer > 1:
                return projected(1, node_type)
            reads = input_reads(settings, needs, node_type)
            self.parts.append(InputMap(reads, width, settings.dropout))
            return Stage(name, node_type, reads, self.parts[-1])

        @cache
        def after(layer: int, node_type: str) -> Stage:
            around = [Along(path, projected(layer, path[-1].end)) for path in views.of(node_type)]
            han = HanLayer(len(around), width, heads, settings.dropout)
            self.parts.append(han)
            name, own = f"{layer}/{node_type}", Own(projected(layer, node_type))
            seen = Stage(f"views{name}", node_type, (own, *around), han.attend_to_nodes)
            scores = Stage(f"scores{name}", node_type, (Own(seen),), han.score_views)
            return Stage(f"mixed{name}", node_type, (Own(seen), BatchMean(scores)), han.mix_views)

        self.embeddings = {kind: after(settings.layers, kind) for kind in node_types}
        self.settings = views.resolved()


class HanLayer(nn.Module):
    """A view is [width + 1] wide: its last column says whether the node has any instance of it."""

    view_scores: torch.Tensor

    def __init__(self, views: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.own_attention = glorot(views, heads, width // heads)
        self.their_attention = glorot(views, heads, width // heads)
        self.semantic = nn.Sequential(
            nn.Linear(width, SEMANTIC_WIDTH), nn.Tanh(), nn.Linear(SEMANTIC_WIDTH, 1, bias=False)
        )
        self.register_buffer("view_scores", torch.zeros(views))

    def attend_to_nodes(
        self, context: Context, own: torch.Tensor, *around: Neighbourhood
    ) -> torch.Tensor:
        views = []
        for view, neighbours in enumerate(around):
            own_scores = self._score(own, self.own_attention[view])
            their_scores = self._score(neighbours.values, self.their_attention[view])
            mixed = attend(context, neighbours, own_scores, their_scores, self.dropout, str(view))
            views.append(torch.cat([elu(mixed), neighbours.any()], dim=1))
        return torch.stack(views, dim=1)

    def score_views(self, _context: Context, views: torch.Tensor) -> torch.Tensor:
        return self.semantic(views[..., :-1])[..., 0]

    def mix_views(
        self, context: Context, views: torch.Tensor, batch_scores: torch.Tensor | None
    ) -> torch.Tensor:
        if batch_scores is None:
            batch_scores = self.view_scores
        else:
            # A running mean, so that a small last batch does not decide what inference uses.
            self.view_scores.lerp_(batch_scores.detach(), 0.5)
        # A view without instances is skipped. A node that has none at all gets zeros.
        weights = batch_scores.masked_fill(views[..., -1] == 0, -1e30).softmax(1)
        return context.dropout((weights[..., None] * views[..., :-1]).sum(1), self.dropout)

    def _score(self, values: torch.Tensor, attention: torch.Tensor) -> torch.Tensor:
        return (values.unflatten(1, (self.heads, -1)) * attention).sum(2)
