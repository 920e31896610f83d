"""RAHMeN (Melton et al., 2022): a convolution for each relation, mixed by relational attention."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal

import torch
from torch import nn

from distgraph.models.base import Layers, Model, ModelSettings, Needs, Width
from distgraph.models.inputs import InputMap, input_reads, narrow_inputs
from distgraph.nn.affine import Term, affine
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.relational import activate, mix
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
            mapped = len(schema.node_types) > 1
            reads = input_reads(settings, needs, node_type, mapped=mapped)
            motifs = tuple(r for r in reads if isinstance(r, Derived) and r.kind == "motifs")
            shared = tuple(read for read in reads if read not in motifs)
            module: nn.Module
            if mapped:
                # The layers' weights serve all types, so all start equally wide.
                motifs, shared = (), reads
                module = InputMap(reads, settings.width, settings.dropout)
            else:
                module = narrow_inputs(shared, settings)
            self.inputs.append(module)
            widths[node_type] = module.width + len(MOTIFS) * len(motifs)
            compute = partial(_with_motifs, module) if motifs else module
            dropped = partial(_dropped, compute, settings.dropout)
            return Stage(f"input/{node_type}", node_type, motifs + shared, dropped, pooled=mapped)

        @cache
        def after(depth: int, node_type: str) -> Stage:
            """With dropout applied, if a further layer reads it."""
            if not depth:
                return first(node_type)
            own, steps = Own(after(depth - 1, node_type)), schema.steps_from(node_type)
            around = [Along((step,), after(depth - 1, step.end)) for step in steps]
            if depth not in layers:
                inputs = widths[node_type] if depth == 1 else settings.width
                layers[depth] = RahmenLayer(schema, inputs, settings)
            compute = partial(layers[depth], steps, settings.dropout * (depth < settings.layers))
            return Stage(f"layer{depth}/{node_type}", node_type, (own, *around), compute)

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
        self,
        steps: Sequence[Step],
        rate: float,
        context: Context,
        own: torch.Tensor,
        *around: Neighbourhood,
    ) -> torch.Tensor:
        count = len(self.number)
        owns = own.unbind(1) if own.dim() == 3 else [own] * count
        terms = [[Term(*pair)] for pair in zip(owns, self.own.unbind(), strict=True)]
        maps = self.neighbours.flatten(0, 1).unbind()
        for step, near in zip(steps, around, strict=True):
            number, incoming = self.number[step.relation], step.reverse and step.start == step.end
            shared = near.values.dim() == 2
            mean = near.mean() if shared else near.links.of_block(number, count) @ near.values
            terms[number].append(Term(mean, maps[incoming * count + number]))
        totals, then = [affine(each, self.bias) for each in terms], context.dropping(rate, "output")
        if self.attention == "none":
            return then(activate(totals, self.norm, own.new_empty(count, len(self.bias), 0))[0])
        convolved, keys = activate(totals, self.norm, self.keys)
        # tanh, which torch computes several times slower on some processors.
        scores = self.queries.mT @ (2 * torch.sigmoid(2 * keys) - 1)  # [r, s, n]
        weights = scores.softmax(0 if self.attention == "outputs" else 1).permute(2, 0, 1)
        if context.watch:
            context.watch(self.names, weights)
        return mix(weights, convolved, then)


def _with_motifs(
    shared: nn.Module, context: Context, motifs: torch.Tensor, *others: torch.Tensor
) -> torch.Tensor:
    """Each relation's vector starts from its own motifs, and what all relations share."""
    own = motifs.unflatten(1, (-1, len(MOTIFS)))
    if not others:
        return own
    return torch.cat([own, shared(context, *others)[:, None].expand(-1, own.shape[1], -1)], dim=2)


def _dropped(
    module: Callable[..., torch.Tensor], rate: float, context: Context, *given: object
) -> torch.Tensor:
    then = context.dropping(rate, "output")
    if isinstance(module, InputMap):
        return module(context, *given, then=then)
    return then(module(context, *given))
