"""The `graph` section of a config."""

from typing import Annotated, Literal

import msgspec

from distgraph.ingest.feature_settings import Choices
from distgraph.ingest.mapping import TableSettings
from distgraph.settings import Location, Settings

Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


class GraphSettings(Settings, frozen=True, kw_only=True):
    tables: Location | None = None
    """The folder that holds nodes/ and edges/, or at which the paths of mapped tables start."""
    nodes: dict[str, Location | TableSettings] | None = None
    """The node tables by type, in the place of nodes/."""
    edges: dict[str, Location | TableSettings] | None = None
    """The edge tables by <src>__<relation>__<dst>, in the place of edges/."""
    sample: Share | dict[str, Share] = 1.0
    """The share of nodes to keep, of all types or of some."""
    store: Location | None = None
    """Where the built graph is kept."""
    memory: str | None = None
    """The budget of each process of a build, like 2GiB. By default they share half the memory."""
    unknown_ids: Literal["refuse", "drop"] = "refuse"
    """What to do with an edge whose end is not in its node table."""
    missing_features: Literal["refuse", "zero", "mean"] = "refuse"
    """What to do with empty, NaN and infinite feature values."""
    features: Choices = msgspec.field(default_factory=dict)
    """By node type and column, how it becomes features. Other columns are judged by content."""
    transforms: Location | None = None
    """A run's model folder, whose feature transforms are used instead of fitting new ones."""

    def recipe(self) -> str:
        """The settings that decide which graph the files give, apart from places."""
        keys = set(GraphSettings.__struct_fields__) - {"tables", "store", "memory", "transforms"}
        return repr([getattr(self, key) for key in sorted(keys)])
