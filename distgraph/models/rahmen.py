"""RAHMeN (Melton et al., 2022): a convolution for each relation, mixed by relational attention."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.arrays import offsets_from
from distgraph.models.base import Layers, Model, ModelSettings, Needs, Width
from distgraph.models.inputs import InputMap, input_reads, narrow_inputs
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weights import glorot
from distgraph.sampling.motifs import MOTIFS
from distgraph.sampling.stages import Along, Derived, Own, Stage
from distgraph.schema.graph import Schema, Step
from distgraph.settings import Rate


class RahmenSettings(ModelSettings, frozen=True, kw_only=True):
    layers: Layers = 2
    dropout: Rate = 0.2
    attention: Literal["sources", "outputs", "none"] = "outputs"
    """The softmax's axis. Over sources, the weights that make up one output sum to one."""
    attention_width: Width = 20


class Rahmen(Model):
    """A node has a vector for each relation at every layer: [n, relations, width]."""

    settings_type = RahmenSettings

    def __init__(self, settings: RahmenSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema = needs.graph.schema
        self.relations = list(schema.relations)
        self.inputs = nn.ModuleList()
        layers: dict[int, RahmenLayer] = {}
        widths: dict[str, int] = {}

        def first(node_type: str) -> Stage:
            reads = input_reads(settings, needs, node_type)
            motifs = tuple(r for r in reads if isinstance(r, Derived) and r.kind == "motifs")
            shared = tuple(read for read in reads if read not in motifs)
            module: nn.Module
            if len(schema.node_types) > 1:
                # The layers' weights serve all types, so all start equally wide.
                motifs, shared = (), reads
                module = InputMap(reads, settings.width, settings.dropout)
            else:
                module = narrow_inputs(shared, settings)
            self.inputs.append(module)
            widths[node_type] = module.width + len(MOTIFS) * len(motifs)
            compute = partial(_with_motifs, module) if motifs else module
            return Stage(f"input/{node_type}", node_type, motifs + shared, compute)

        @cache
        def after(depth: int, node_type: str) -> Stage:
            """With dropout applied, if a further layer reads it."""
            if not depth:
                return _dropped(first(node_type), settings.dropout)
            own, steps = Own(after(depth - 1, node_type)), schema.steps_from(node_type)
            around = [Along((step,), after(depth - 1, step.end)) for step in steps]
            if depth not in layers:
                inputs = widths[node_type] if depth == 1 else settings.width
                layers[depth] = RahmenLayer(schema, inputs, settings)
            compute = partial(layers[depth], steps)
            stage = Stage(f"layer{depth}/{node_type}", node_type, (own, *around), compute)
            return stage if depth == settings.layers else _dropped(stage, settings.dropout)

        self.embeddings = {kind: after(settings.layers, kind) for kind in needs.node_types}
        self.layers = nn.ModuleList(layers.values())


class RahmenLayer(nn.Module):
    """g_r = ELU(LayerNorm(h_r S_r + mean_r(h_r) N_r + b)), then h_r = Σ_s A[r, s] g_s.

    A directed relation within one type has a second N_r, for its incoming edges.
    """

    def __init__(self, schema: Schema, inputs: int, settings: RahmenSettings) -> None:
        super().__init__()
        count, width = len(schema.relations), settings.width
        self.number = {relation: n for n, relation in enumerate(schema.relations)}
        self.names = [schema.short_name(relation) for relation in schema.relations]
        self.attention = settings.attention
        both_ways = any(r.src == r.dst and r not in schema.undirected for r in schema.relations)
        # All start as one rotation, so that an untrained layer already makes neighbours alike.
        start = nn.init.orthogonal_(torch.empty(inputs, width))
        self.own = nn.Parameter(start.repeat(count, 1, 1))
        self.neighbours = nn.Parameter(start.repeat(1 + both_ways, count, 1, 1))
        self.bias, self.norm = nn.Parameter(torch.zeros(width)), nn.LayerNorm(width)
        if self.attention != "none":
            self.keys = glorot(count, width, settings.attention_width)
            self.queries = glorot(count, settings.attention_width, count)

    def forward(
        self, steps: Sequence[Step], context: Context, own: torch.Tensor, *around: Neighbourhood
    ) -> torch.Tensor:
        count = len(self.number)
        own = own.expand(count, -1, -1) if own.dim() == 2 else own.transpose(0, 1)
        total = torch.baddbmm(self.bias, own, self.own)
        for (incoming, _), lists in self._by_source(steps, around).items():
            total = torch.baddbmm(total, _means(lists, count), self.neighbours[incoming])
        convolved = elu(self.norm(total))
        if self.attention == "none":
            return convolved.transpose(0, 1)
        scores = torch.tanh(convolved @ self.keys) @ self.queries  # [r, n, s]
        weights = scores.softmax(0 if self.attention == "outputs" else 2)
        if context.watch:
            context.watch(self.names, weights.transpose(0, 1))
        return weights.transpose(0, 1) @ convolved.transpose(0, 1)

    def _by_source(
        self, steps: Sequence[Step], around: Sequence[Neighbourhood]
    ) -> dict[tuple[int, str], dict[int, Neighbourhood]]:
        groups: dict[tuple[int, str], dict[int, Neighbourhood]] = {}
        for step, neighbours in zip(steps, around, strict=True):
            incoming = int(step.reverse and step.start == step.end)
            groups.setdefault((incoming, step.end), {})[self.number[step.relation]] = neighbours
        return groups


def _means(lists: dict[int, Neighbourhood], count: int) -> torch.Tensor:
    """[relations, n, width]: each relation's mean of its own vectors, zero where it has none.

    The lists share their values, and one product serves all. Slicing the values by relation
    would make each relation's gradient as large as all of them.
    """
    values, size = next((near.values, len(near.links)) for near in lists.values())
    stride = 1 if values.dim() == 2 else count
    degrees = np.zeros((count, size), np.int64)
    for relation, near in lists.items():
        degrees[relation] = np.diff(near.links.offsets)
    columns = [near.links.columns * stride + relation % stride for relation, near in lists.items()]
    weighted = any(near.links.is_weighted for near in lists.values())
    links = SparseMatrix(
        offsets_from(degrees.ravel()),
        np.concatenate(columns),
        len(values) * stride,
        np.concatenate([near.links.weights for near in lists.values()]) if weighted else None,
    )
    return (links @ values.flatten(0, -2)).unflatten(0, (count, size))


def _with_motifs(
    shared: nn.Module, context: Context, motifs: torch.Tensor, *others: torch.Tensor
) -> torch.Tensor:
    """Each relation's vector starts from its own motifs, and what all relations share."""
    own = motifs.unflatten(1, (-1, len(MOTIFS)))
    if not others:
        return own
    return torch.cat([own, shared(context, *others)[:, None].expand(-1, own.shape[1], -1)], dim=2)


def _dropped(stage: Stage, rate: float) -> Stage:
    def compute(context: Context, *given: object) -> torch.Tensor:
        return context.dropout(stage.compute(context, *given), rate, "output")

    return Stage(stage.name, stage.node_type, stage.reads, compute)
