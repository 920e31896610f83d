"""metapath2vec++ (Dong et al., 2017): skip-gram on walks along metapaths, with typed negatives."""

import msgspec

from distgraph.models.base import Needs
from distgraph.models.walking import WalkModel, WalkSettings
from distgraph.sampling.routes import round_trips, routes_along
from distgraph.schema.metapaths import format_metapath
from distgraph.schema.views import default_views


class MetapathSettings(WalkSettings, frozen=True, kw_only=True):
    metapaths: list[str | list[str]] = msgspec.field(default_factory=list)


class Metapath2Vec(WalkModel):
    """The walks of all metapaths train one table."""

    settings_type = MetapathSettings

    def __init__(self, settings: MetapathSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        self.refuse_all_but_tables()
        schema = needs.graph.schema
        paths = round_trips(settings.metapaths, schema, "model.metapaths")
        paths = paths or [path for kind in needs.node_types for path in default_views(schema, kind)]
        spelled = [format_metapath(path, schema) for path in paths]
        self.settings = msgspec.structs.replace(settings, metapaths=spelled)
        self.walk(routes_along(paths, ()))
        self.walked = {kind: self.table(kind, settings.width) for kind in self.corpus.node_types()}
        self.embed()
