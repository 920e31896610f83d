"""What the user says about feature columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

from distgraph.errors import InputError, suggestion
from distgraph.settings import Location, Settings
from distgraph.store.transforms import MOST_WIDTH, Transform

Kind = Literal["numeric", "vector", "categorical", "multi-valued", "text", "ignore"]
Missing = Literal["refuse", "zero", "mean"]
OTHERS = "*"
_OPTIONS = {
    "missing": ("numeric", "vector"),
    "separator": ("multi-valued",),
    "width": ("categorical", "multi-valued", "text"),
    "model": ("text",),
}


class ColumnSettings(Settings, frozen=True, kw_only=True, omit_defaults=True):
    kind: Kind
    missing: Missing | None = None
    separator: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    width: Annotated[int, msgspec.Meta(ge=1, le=MOST_WIDTH)] | None = None
    """Values or words are hashed into this many features."""
    model: Location | None = None
    """A sentence-transformers model: its name on the Hugging Face Hub, or a folder."""


Choices = dict[str, dict[str, Kind | ColumnSettings]]
"""By node type and column."""


@dataclass(frozen=True)
class FeatureRules:
    missing: Missing = "refuse"
    choices: Choices = field(default_factory=dict)
    saved: Mapping[str, Transform | None] = field(default_factory=dict)
    """The types whose transforms are not fitted again. None is a type without features."""

    def check_types(self, with_tables: Collection[str]) -> None:
        for name in self.choices:
            if name not in with_tables:
                raise InputError(
                    f"Config key graph.features names {name!r}, which has no node table. "
                    f"{suggestion(name, with_tables)}"
                )

    def chosen(self, node_type: str, columns: Collection[str]) -> dict[str, ColumnSettings]:
        """Of those columns, the ones that the user named or covered with `*`."""
        chosen = {}
        for given, choice in self.choices.get(node_type, {}).items():
            key, name = f"graph.features.{node_type}.{given}", given.strip().lower()
            if name != OTHERS and name not in columns:
                raise InputError(
                    f"Config key {key} names no feature column of nodes/{node_type}. "
                    f"{suggestion(name, columns)}"
                )
            chosen[name] = ColumnSettings(kind=choice) if isinstance(choice, str) else choice
            _check_options(key, chosen[name])
        others = chosen.pop(OTHERS, None)
        return (dict.fromkeys(columns, others) if others else {}) | chosen


def _check_options(key: str, settings: ColumnSettings) -> None:
    for option, kinds in _OPTIONS.items():
        if getattr(settings, option) is not None and settings.kind not in kinds:
            raise InputError(
                f"Config key {key}.{option} is for {' or '.join(kinds)} columns, "
                f"but this one is {settings.kind}. Remove it."
            )
    if settings.model and settings.width:
        raise InputError(f"Config key {key} has a model, which sets the width. Remove width.")
