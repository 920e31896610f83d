"""The metapaths of models that look at a node through several views."""

import msgspec

from distgraph.errors import InputError
from distgraph.models.base import ModelSettings
from distgraph.schema.graph import Metapath, Schema
from distgraph.schema.metapaths import format_metapath, parse_metapath
from distgraph.schema.views import default_views

LONGEST = 16


class ViewSettings(ModelSettings, frozen=True, kw_only=True):
    metapaths: list[str | list[str]] = msgspec.field(default_factory=list)


class Views:
    """A node type is seen through the given metapaths that start at it, else through defaults."""

    def __init__(self, settings: ViewSettings, schema: Schema) -> None:
        self._settings, self._schema = settings, schema
        self._given = {parse_metapath(text, schema): text for text in settings.metapaths}
        self._used: dict[str, list[Metapath]] = {}
        for path, text in self._given.items():
            if len(path) > LONGEST:
                raise InputError(f"Metapath {text!r} has more than {LONGEST} steps. Shorten it.")

    def of(self, node_type: str) -> list[Metapath]:
        self._used[node_type] = self._given_at(node_type) or default_views(self._schema, node_type)
        if not self._used[node_type]:
            raise InputError(
                f"No relation reaches node type {node_type!r}, so it has no metapath. "
                "Add an edge table for it, or choose another task.target."
            )
        return self._used[node_type]

    def merged(self, node_type: str) -> list[Metapath]:
        """For models that see one graph: the given metapaths, else all of the type's relations."""
        steps: list[Metapath] = [(step,) for step in self._schema.steps_from(node_type)]
        self._used[node_type] = self._given_at(node_type) or steps
        return self._used[node_type]

    def names(self, node_type: str) -> list[str]:
        return [format_metapath(path, self._schema) for path in self._used[node_type]]

    def resolved(self) -> ViewSettings:
        """The settings with every metapath that was used. Call it once the model is built."""
        for path, text in self._given.items():
            if path[0].start not in self._used:
                raise InputError(
                    f"Metapath {text!r} in model.metapaths starts at {path[0].start!r}, but the "
                    f"model embeds only {', '.join(map(repr, self._used))}. Start it at the node "
                    "type that it describes, or remove it."
                )
        spelled = [name for kind in sorted(self._used) for name in self.names(kind)]
        return msgspec.structs.replace(self._settings, metapaths=spelled)

    def _given_at(self, node_type: str) -> list[Metapath]:
        return [path for path in self._given if path[0].start == node_type]
