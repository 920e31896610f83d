"""MV-HetGNN's layers: input maps, then encoders and fusion, stacked."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.base import Model, Needs, Width
from distgraph.models.inputs import INPUT_GAIN, InputMap, input_reads
from distgraph.models.instance_attention import MostInstances
from distgraph.models.mv_hetgnn.borrowed_encoders import (
    FarEndEncoder,
    InstancesEncoder,
    OneLevelEncoder,
)
from distgraph.models.mv_hetgnn.encoder import EgoEncoder
from distgraph.models.mv_hetgnn.fusion import Fusion, SumOfViews
from distgraph.models.mv_hetgnn.plain_fusions import Concatenation, Linear, Mean
from distgraph.models.view_attention import ViewAttention, stack_views
from distgraph.models.views import Views, ViewSettings
from distgraph.nn.attention import Heads, head_count
from distgraph.nn.context import Context
from distgraph.sampling.stages import Along, Own, Stage, unchanged
from distgraph.schema.graph import Schema
from distgraph.schema.views import route
from distgraph.settings import Rate, Weight


class MvHetGnnSettings(ViewSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.4
    input_dropout: Rate | None = None
    code_width: Width | None = None
    reconstruction: Weight = 0.1
    orthogonality: Weight = 100.0
    encoder: Literal["ego-graph", "no-transe", "attention", "han", "magnn"] = "ego-graph"
    fusion: Literal["autoencoders", "no-autoencoder", "concat", "mean", "attention"] = (
        "autoencoders"
    )
    heads: Heads | None = None
    """Of the encoders that attend."""
    instances: MostInstances = 32
    """The most for each node and metapath, in MAGNN's encoder."""


class MvHetGnn(Model):
    settings_type = MvHetGnnSettings

    def __init__(self, settings: MvHetGnnSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema, node_types = needs.graph.schema, needs.node_types
        width, views = settings.width, Views(settings, schema)
        if settings.fusion == "concat":
            self.width = width * max(len(views.of(kind)) for kind in node_types)
        self.inputs, self.fusions = nn.ModuleList(), nn.ModuleList()
        encoders = [_encoder(settings, schema) for _ in range(settings.layers)]
        self.encoders = nn.ModuleList(encoders)
        input_rate = settings.dropout if settings.input_dropout is None else settings.input_dropout
        errors: list[Stage] = []

        @cache
        def after(layers: int, node_type: str) -> Stage:
            if not layers:
                reads = input_reads(settings, needs, node_type, mapped=True)
                linear = InputMap(reads, width, settings.dropout and input_rate, INPUT_GAIN)
                self.inputs.append(linear)
                name = f"input/{node_type}"
                return Stage(
                    name,
                    node_type,
                    reads,
                    partial(linear, relu=True),
                    pooled=settings.encoder in ("ego-graph", "no-transe"),
                )
            paths, encoder = views.of(node_type), encoders[layers - 1]
            tops = tuple(encoder.stages(f"level{layers}", paths, partial(after, layers - 1)))
            name, last = f"{layers}/{node_type}", layers == settings.layers
            fusion = self._fusion([encoder.depth(path) for path in paths], last=last)
            self.fusions.append(fusion)
            if isinstance(fusion, Fusion):
                errors.append(Stage(f"error{name}", node_type, tuple(map(Own, tops)), fusion.error))
            names, joined = views.names(node_type), tuple(map(Own, tops))
            if settings.fusion == "attention":
                mix, size = ViewAttention(names, width), len(paths) * (width + 1)
                self.fusions.append(mix)
                seen = Stage(f"views{name}", node_type, joined, partial(_stacked, fusion), size)
                return mix.stage(seen, needs, unchanged if last else lambda _, mixed: elu(mixed))
            fuse = partial(fusion.watched, names) if last else lambda *given: elu(fusion(*given))
            return Stage(f"fused{name}", node_type, joined, fuse, self.width if last else width)

        self.embeddings = {kind: after(settings.layers, kind) for kind in node_types}
        if settings.reconstruction and errors:
            self.seed_losses["reconstruction"] = {
                kind: _seed_error(errors, kind, schema, settings.reconstruction)
                for kind in node_types
            }
        self.settings = views.resolved()

    def regularisers(self) -> dict[str, torch.Tensor]:
        if not self.settings.orthogonality or self.settings.fusion != "autoencoders":
            return {}
        overlaps = [fusion.overlap() for fusion in self.modules() if isinstance(fusion, Fusion)]
        return {"orthogonality": self.settings.orthogonality * torch.stack(overlaps).mean()}

    def _fusion(self, depths: Sequence[int], *, last: bool) -> SumOfViews:
        kind, width = self.settings.fusion, self.settings.width
        if kind == "autoencoders":
            return Fusion(depths, width, self.settings.code_width or width)
        if kind == "concat" and last:
            return Concatenation(depths, self.width)
        # Between layers, joined views have to be mapped back to the width.
        return Linear(depths, width) if kind in ("concat", "no-autoencoder") else Mean(depths)


def _encoder(settings: MvHetGnnSettings, schema: Schema) -> EgoEncoder | OneLevelEncoder:
    kind, width, dropout = settings.encoder, settings.width, settings.dropout
    if kind == "magnn":
        return InstancesEncoder(schema, width, settings.heads or 8, dropout, settings.instances)
    if kind == "han":
        return FarEndEncoder(width, head_count(settings.heads, width), dropout)
    heads = head_count(settings.heads, width) if kind == "attention" else 0
    return EgoEncoder(schema, width, dropout, kind != "no-transe", heads)


def _stacked(fusion: SumOfViews, _context: Context, *tops: torch.Tensor) -> torch.Tensor:
    """For attention over views. Every node has every view, if only of itself."""
    return stack_views(list(fusion.views(*tops)), [top.new_ones((len(top), 1)) for top in tops])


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
