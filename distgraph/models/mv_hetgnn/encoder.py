"""The view-specific ego-graph encoder."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from distgraph.models.mv_hetgnn.anchored import Anchored
from distgraph.nn.affine import Term, affine
from distgraph.nn.attention import GraphAttention
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.graph import Metapath, Schema, Step
from distgraph.schema.trie import trie_levels

NEIGHBOUR_GAIN = 2
"""W_dir starts as this multiple of the identity: an untrained encoder already spreads inputs
along the metapath, where a random matrix would scramble them and lose half to the ReLU."""

Starts = Callable[[str], Stage]
"""Gives the stage of a node type's starting vectors."""


class EgoEncoder(nn.Module):
    """h_i = Drop(x_i + ReLU(mean_j(h_j + t_r) W_dir(r))), from a metapath's far end inwards.

    A node's vector at a level depends only on the level below, never on whose ego graph it is
    in. So each level is computed once for each distinct node, and no instance is listed.

    Without `translated` there is no t_r. With `heads`, graph attention replaces the mean.
    """

    def __init__(
        self, schema: Schema, width: int, dropout: float, translated: bool = True, heads: int = 0
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.relation_number = {relation: n for n, relation in enumerate(schema.relations)}
        shape = len(schema.relations), 2, width
        self.translation = nn.Parameter(torch.zeros(shape)) if translated else None
        """t_r, by relation and direction."""
        self.direction = Anchored(NEIGHBOUR_GAIN * torch.eye(width).repeat(2, 1, 1))
        self.attention = nn.ModuleList(
            GraphAttention(width, heads, 0) for _ in range(2 * len(schema.relations)) if heads
        )
        """By relation, then direction."""
        self._levels: dict[Metapath, Stage] = {}

    def stages(self, name: str, views: Sequence[Metapath], x: Starts) -> list[Stage]:
        """The top level of each view."""
        for tail in trie_levels(views):
            if tail not in self._levels:
                step = tail[0]
                below = self._levels[tail[1:]] if tail[1:] else x(step.end)
                self._levels[tail] = Stage(
                    level_name(name, tail),
                    step.start,
                    (Own(x(step.start)), Along((step,), below)),
                    partial(self._level, step),
                )
        return [self._levels[view] for view in views]

    def depth(self, path: Metapath) -> int:
        """What a view is divided by: each level has added a node's own vector."""
        return len(path) + 1

    def _level(
        self, step: Step, context: Context, x: torch.Tensor, below: Neighbourhood
    ) -> torch.Tensor:
        relation, reverse = self.relation_number[step.relation], int(step.reverse)
        weight = self.direction()[reverse]
        shift = None if self.translation is None else self.translation[relation, reverse] @ weight
        if self.attention:
            sent = below.values @ weight if shift is None else shift.addmm(below.values, weight)
            message = self.attention[2 * relation + reverse](context, x, below.holding(sent)).relu()
        else:
            terms, bias = [Term(below.mean(), weight)], weight.new_zeros(len(weight))
            if shift is not None and np.diff(below.links.offsets).all():
                bias = shift
            elif shift is not None:
                terms.append(Term(below.any(), shift[None]))
            message = affine(terms, bias, relu=True)
        return context.dropout(x + message, self.dropout)


def level_name(name: str, path: Metapath) -> str:
    return f"{name}/{' '.join(map(str, path))}"
