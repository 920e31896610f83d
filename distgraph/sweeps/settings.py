"""The `sweep` section of a config."""

from typing import Annotated, Any, Literal

import msgspec

from distgraph.errors import InputError
from distgraph.settings import Processes, Seed, Settings

Trials = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Choices = Annotated[list[Any], msgspec.Meta(min_length=1)]


class SearchSettings(Settings, frozen=True, kw_only=True):
    space: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    """By config key: a list of values, or a range such as {log: [low, high]}."""
    trials: Trials = 20
    seed: Seed = 0


class SweepSettings(Settings, frozen=True, kw_only=True):
    seeds: Trials | Annotated[list[Seed], msgspec.Meta(min_length=1)] = 3
    """A count starts at train.seed."""
    systems: dict[str, dict[str, Any] | None] | None = None
    grid: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    repeat: dict[str, Any] | None = None
    """A grid that is averaged over like the seeds, and never selected from."""
    select: str | None = None
    metrics: Annotated[list[str], msgspec.Meta(min_length=1)] | None = None
    parallel: Processes | None = None
    keep: Literal["selected", "all", "none"] = "selected"

    def __post_init__(self) -> None:
        if "." in (self.select or "").removeprefix("valid."):
            raise InputError(
                f"Config key sweep.select cannot be {self.select!r}, because only validation may "
                "select. Name a validation metric, such as macro_f1, auc or loss."
            )
