"""HAN's and MAGNN's attention over a node's views, which weighs them alike for a whole batch."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from distgraph.models.base import Needs
from distgraph.nn.context import Context
from distgraph.nn.dense import Dense
from distgraph.sampling.stages import Along, BatchMean, Own, Stage
from distgraph.schema.views import route

SEMANTIC_WIDTH = 128


def stack_views(views: Sequence[torch.Tensor], present: Sequence[torch.Tensor]) -> torch.Tensor:
    """[nodes, views, width + 1]. The last column says whether the node has that view at all."""
    return torch.cat([torch.stack(list(views), 1), torch.stack(list(present), 1)], dim=2)


class ViewAttention(nn.Module):
    """Σ_P softmax_P(mean_i q · tanh(z_iP W + b)) z_P. A node skips the views that it lacks."""

    view_scores: torch.Tensor

    def __init__(self, names: Sequence[str], width: int) -> None:
        super().__init__()
        self.names = list(names)
        self.semantic = nn.Sequential(
            Dense(width, SEMANTIC_WIDTH), nn.Tanh(), nn.Linear(SEMANTIC_WIDTH, 1, bias=False)
        )
        self.register_buffer("view_scores", torch.zeros(len(names)))

    def stage(
        self, seen: Stage, needs: Needs, finish: Callable[[Context, torch.Tensor], torch.Tensor]
    ) -> Stage:
        """`finish` of the mixed views, where `seen` gives `stack_views`."""
        name, kind = seen.name, seen.node_type
        scores = Stage(f"scores/{name}", kind, (Own(seen),), self._score, len(self.names))
        # Workers share the nodes around their seeds, so a mean over those would depend on the
        # layout. A type without seeds is scored at the nodes that are nearest to each seed.
        routes = (route(needs.graph.schema, seeds, kind) for seeds in needs.node_types)
        for step in reversed(min((path for path in routes if path is not None), key=len)):
            read = Along((step,), scores)
            scores = Stage(f"{scores.name}/{step}", step.start, (read,), lambda _, n: n.mean())
        return Stage(
            f"mixed/{name}",
            kind,
            (Own(seen), BatchMean(scores)),
            lambda context, *given: finish(context, self._mix(context, *given)),
        )

    def _score(self, _context: Context, views: torch.Tensor) -> torch.Tensor:
        return self.semantic(views[..., :-1])[..., 0]

    def _mix(
        self, context: Context, views: torch.Tensor, batch_scores: torch.Tensor | None
    ) -> torch.Tensor:
        if batch_scores is None:
            batch_scores = self.view_scores
        else:
            # A running mean, so that a small last batch does not decide what inference uses.
            self.view_scores.lerp_(batch_scores.detach(), 0.5)
        weights = batch_scores.masked_fill(views[..., -1] == 0, -1e30).softmax(1)
        if context.watch:
            context.watch(self.names, weights)
        return (weights[:, None] @ views)[:, 0, :-1]
