"""MNE (Zhang et al., 2018): a common vector, plus a narrow one for each relation."""

import torch

from distgraph.models.base import Needs, Width
from distgraph.models.walking import WalkModel, WalkSettings
from distgraph.nn.context import Context
from distgraph.nn.weights import glorot
from distgraph.sampling.routes import Few, relation_paths, routes_along
from distgraph.sampling.stages import Own, Stage


class MultiplexSettings(WalkSettings, frozen=True, kw_only=True):
    walk_steps: Few = 9
    edge_width: Width = 10


class MultiplexModel(WalkModel):
    """Walks stay in one relation, and train its vectors against contexts that all share."""

    def __init__(self, settings: MultiplexSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        schema = needs.graph.schema
        self.relations = list(schema.relations)
        routes = routes_along(relation_paths(schema, self.relations), self.relations)
        self.walk(routes, len(self.relations))
        self.widening = glorot(len(self.relations), settings.edge_width, settings.width)

    def combine(self, base: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        """b + u_r X_r, from [n, width] and [n, relations, edge_width]."""
        return torch.baddbmm(base, edges.transpose(0, 1), self.widening).transpose(0, 1)


class Mne(MultiplexModel):
    settings_type = MultiplexSettings

    def __init__(self, settings: MultiplexSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        self.refuse_all_but_tables()
        for kind in self.corpus.node_types():
            base = self.table(kind, settings.width, name="base")
            edges = self.table(kind, len(self.relations), settings.edge_width, name="edges")
            self.walked[kind] = Stage(f"sum/{kind}", kind, (Own(base), Own(edges)), self._sum)
        self.embed()

    def _sum(self, _context: Context, base: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.combine(base, edges)
