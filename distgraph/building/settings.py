"""The `graph` section of a config."""

from typing import Literal

import msgspec

from distgraph.ingest.feature_settings import Choices
from distgraph.settings import Location, Settings


class GraphSettings(Settings, frozen=True, kw_only=True):
    tables: Location | None = None
    """The folder that holds nodes/ and edges/."""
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
