"""HERec (Shi et al., 2018): DeepWalk for each metapath, on its walks' nodes of one type."""

import msgspec
import torch
from torch import nn

from distgraph.models.base import Needs
from distgraph.models.metapath2vec import MetapathSettings
from distgraph.models.views import Views, ViewSettings
from distgraph.models.walking import WalkModel
from distgraph.nn.context import Context
from distgraph.sampling.routes import Route, round_trips
from distgraph.sampling.stages import Own, Stage


class HeRec(WalkModel):
    settings_type = MetapathSettings
    fuses = True

    def __init__(self, settings: MetapathSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        self.refuse_all_but_tables()
        schema = needs.graph.schema
        round_trips(settings.metapaths, schema, "model.metapaths")
        views = Views(ViewSettings(name=settings.name, metapaths=settings.metapaths), schema)
        paths = {kind: views.of(kind) for kind in needs.node_types}
        self.settings = msgspec.structs.replace(settings, metapaths=views.resolved().metapaths)
        routes = [
            Route(kind, path, (number,), keeps_type=True)
            for kind in paths
            for number, path in enumerate(paths[kind])
        ]
        most = max(map(len, paths.values()))
        self.walk(routes, most, separate=True)
        self.walked = {kind: self.table(kind, most, settings.width) for kind in paths}
        self.fusions = nn.ModuleList(Fusion(len(own), settings.width) for own in paths.values())
        self.embeddings = {
            kind: Stage(f"fused/{kind}", kind, (Own(self.walked[kind]),), fusion)
            for kind, fusion in zip(paths, self.fusions, strict=True)
        }


class Fusion(nn.Module):
    """The paper's simple linear fusion: the mean over metapaths of e_P M_P + b.

    It starts as the plain mean. Training it is what makes two types' vectors comparable.
    """

    def __init__(self, metapaths: int, width: int) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.eye(width).repeat(metapaths, 1, 1))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, _context: Context, vectors: torch.Tensor) -> torch.Tensor:
        count = len(self.maps)
        own = vectors.detach()[:, :count].flatten(1)
        return torch.addmm(self.bias, own, self.maps.flatten(0, 1), alpha=1 / count)
