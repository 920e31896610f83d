"""The view-specific ego-graph encoder."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from distgraph.models.mv_hetgnn.anchored import Anchored
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.graph import Metapath, Schema, Step
from distgraph.schema.trie import trie_levels

NEIGHBOUR_GAIN = 2
"""W_dir starts as this multiple of the identity: an untrained encoder already spreads inputs
along the metapath, where a random matrix would scramble them and lose half to the ReLU."""


class EgoEncoder(nn.Module):
    """h_i = Drop(x_i + ReLU(mean_j(h_j + t_r) W_dir(r))), from a metapath's far end inwards.

    A node's vector at a level depends only on the level below, never on whose ego graph it is
    in. So each level is computed once for each distinct node, and no instance is listed.
    """

    def __init__(self, schema: Schema, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.relation_number = {relation: n for n, relation in enumerate(schema.relations)}
        self.translation = nn.Parameter(torch.zeros(len(schema.relations), 2, width))
        """t_r, by relation and direction."""
        self.direction = Anchored(NEIGHBOUR_GAIN * torch.eye(width).repeat(2, 1, 1))
        self._levels: dict[Metapath, Stage] = {}

    def stages(
        self, name: str, views: Sequence[Metapath], x: Callable[[str], Stage]
    ) -> list[Stage]:
        """The top level of each view. `x` gives the stage of a node type's starting vectors."""
        for tail in trie_levels(views):
            if tail not in self._levels:
                step = tail[0]
                below = self._levels[tail[1:]] if tail[1:] else x(step.end)
                self._levels[tail] = Stage(
                    f"{name}/{' '.join(map(str, tail))}",
                    step.start,
                    (Own(x(step.start)), Along((step,), below)),
                    partial(self._level, step),
                )
        return [self._levels[view] for view in views]

    def _level(
        self, step: Step, context: Context, x: torch.Tensor, below: Neighbourhood
    ) -> torch.Tensor:
        weight = self.direction()[int(step.reverse)]
        shift = self.translation[self.relation_number[step.relation], int(step.reverse)] @ weight
        message = torch.addcmul(below.mean_of_linear(weight), below.any(), shift)
        return context.dropout(x + message.relu_(), self.dropout)
