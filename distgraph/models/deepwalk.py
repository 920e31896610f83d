"""DeepWalk (Perozzi et al., 2014), with negative sampling: skip-gram on uniform random walks."""

from distgraph.models.base import Needs
from distgraph.models.walking import WalkModel, WalkSettings
from distgraph.sampling.routes import Route, relation_paths, routes_along


class DeepWalkSettings(WalkSettings, frozen=True, kw_only=True):
    per_relation: bool = False
    """Embed each relation as a graph of its own, instead of walking over all of them."""


class DeepWalk(WalkModel):
    settings_type = DeepWalkSettings

    def __init__(self, settings: DeepWalkSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        self.refuse_all_but_tables()
        schema, shape = needs.graph.schema, [settings.width]
        if settings.per_relation:
            self.relations = list(schema.relations)
            routes = routes_along(relation_paths(schema, self.relations), self.relations)
            self.walk(routes, len(self.relations), separate=True)
            shape.insert(0, len(self.relations))
        else:
            self.walk([Route(kind, None) for kind in schema.node_types if schema.steps_from(kind)])
        self.walked = {kind: self.table(kind, *shape) for kind in self.corpus.node_types()}
        self.embed()
