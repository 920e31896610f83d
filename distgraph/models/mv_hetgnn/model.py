"""MV-HetGNN's layers: input maps, then encoders and fusion, stacked."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.base import Model, Needs, Width
from distgraph.models.inputs import InputMap, input_reads
from distgraph.models.mv_hetgnn.encoder import EgoEncoder
from distgraph.models.mv_hetgnn.fusion import Fusion
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.context import Context
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.graph import Schema
from distgraph.schema.metapaths import format_metapath
from distgraph.schema.views import route
from distgraph.settings import Rate, Weight

INPUT_GAIN = 0.1
"""A rare feature keeps its random starting weights, which are noise, so they start small."""


class MvHetGnnSettings(ViewSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.4
    input_dropout: Rate | None = None
    code_width: Width | None = None
    reconstruction: Weight = 0.1
    orthogonality: Weight = 100.0


class MvHetGnn(Model):
    settings_type = MvHetGnnSettings

    def __init__(self, settings: MvHetGnnSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, node_types = needs.graph.schema, needs.node_types
        width, views = settings.width, Views(settings, schema)
        self.inputs, self.fusions = nn.ModuleList(), nn.ModuleList()
        encoders = [EgoEncoder(schema, width, settings.dropout) for _ in range(settings.layers)]
        self.encoders = nn.ModuleList(encoders)
        input_rate = settings.dropout if settings.input_dropout is None else settings.input_dropout
        errors: list[Stage] = []

        @cache
        def after(layers: int, node_type: str) -> Stage:
            if not layers:
                reads = input_reads(settings, needs, node_type)
                linear = InputMap(reads, width, settings.dropout and input_rate, INPUT_GAIN)
                self.inputs.append(linear)
                name = f"input/{node_type}"
                return Stage(name, node_type, reads, lambda *given: linear(*given).relu_())
            paths = views.of(node_type)
            tops = encoders[layers - 1].stages(f"level{layers}", paths, partial(after, layers - 1))
            fusion = Fusion([len(path) + 1 for path in paths], width, settings.code_width or width)
            self.fusions.append(fusion)
            name = f"{layers}/{node_type}"
            errors.append(Stage(f"error{name}", node_type, tuple(map(Own, tops)), fusion.error))
            names = [format_metapath(path, schema) for path in paths]
            last = layers == settings.layers
            fuse = partial(_watched, fusion, names) if last else lambda *given: elu(fusion(*given))
            return Stage(f"fused{name}", node_type, tuple(map(Own, tops)), fuse)

        self.embeddings = {kind: after(settings.layers, kind) for kind in node_types}
        if settings.reconstruction:
            self.seed_losses["reconstruction"] = {
                kind: _seed_error(errors, kind, schema, settings.reconstruction)
                for kind in node_types
            }
        self.settings = views.resolved()

    def regularisers(self) -> dict[str, torch.Tensor]:
        if not self.settings.orthogonality:
            return {}
        overlaps = [fusion.overlap() for fusion in self.modules() if isinstance(fusion, Fusion)]
        return {"orthogonality": self.settings.orthogonality * torch.stack(overlaps).mean()}


def _watched(
    fusion: Fusion, names: Sequence[str], context: Context, *given: torch.Tensor
) -> torch.Tensor:
    """A view's share is the length of its part of the embedding, over the sum of such lengths."""
    if context.watch:
        lengths = fusion.parts(*given).norm(dim=2).T.clamp(min=1e-20)
        context.watch(names, lengths / lengths.sum(1, keepdim=True))
    return fusion(context, *given)


def _seed_error(errors: Sequence[Stage], node_type: str, schema: Schema, weight: float) -> Stage:
    """A seed's reconstruction loss: the mean over all fusions, at the seed or nearest to it.

    Workers share the nodes around their seeds, so a mean over those would depend on the layout.
    """
    reads = []
    for error in errors:
        path = route(schema, node_type, error.node_type)
        if path is not None:
            for step in reversed(path):
                name, read = f"{error.name}/{step}/{node_type}", Along((step,), error)
                error = Stage(name, step.start, (read,), lambda _, near: near.mean())
            reads.append(Own(error))
    return Stage(
        f"reconstruction/{node_type}",
        node_type,
        tuple(reads),
        lambda _, *each: weight * torch.stack(each).mean(0),
    )
