"""The `publish` section of a config."""

from distgraph.errors import InputError
from distgraph.settings import Count, Location, Settings, Weight


class PublishSettings(Settings, frozen=True, kw_only=True):
    to: Location | None = None
    """A folder of versions, which many runs share."""
    keep: Count = 7
    metric: str | None = None
    """The figure that the gate judges, as a dotted path in metrics.json."""
    worst: float | None = None
    max_drop: Weight | None = None
    gate: bool = True
    """False releases results whatever their figure."""

    def __post_init__(self) -> None:
        if not self.metric and (self.worst is not None or self.max_drop is not None):
            raise InputError("Config key publish.metric is missing. Name one, such as valid.auc.")
