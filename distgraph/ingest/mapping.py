"""How the user's files and columns map to tables and roles: `graph.nodes` and `graph.edges`."""

import difflib
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import msgspec

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.limits import MAX_COLUMNS
from distgraph.ingest.rows import column_names, shorten
from distgraph.settings import Location, Settings

ROLES = ("id", "src", "dst", "relation", "split", "exists", "weight", "time", "label")
Name = str | int
"""YAML reads a column called 0 as a number."""


class TableSettings(Settings, frozen=True, kw_only=True, omit_defaults=True):
    path: Location | None = None
    """A file, a folder or a pattern. By default the table's place in nodes/ or edges/."""
    columns: dict[str, Name] = msgspec.field(default_factory=dict)
    """For each role, or other new name, the file's column."""
    ignore: list[Name] = msgspec.field(default_factory=list)
    names: list[str] | None = None
    """Of the columns of a text file that has no header."""
    separator: Annotated[str, msgspec.Meta(pattern=r"^[\t !#-/:-@^_|~]$")] | None = None
    skip: Annotated[int, msgspec.Meta(ge=0, le=10_000)] | None = None
    """Lines above the table. If it is set, no other line is taken for a title or a header."""
    comments: bool = True
    """Whether lines that start with # or % are comments, in a file without a header."""
    layout: Literal["splits", "gatne"] | None = None
    """A folder of files called train, valid and test. GATNE's also fixes their columns."""
    lenient: ClassVar[bool] = False
    """Whether the file may lack columns that are named here, as new nodes lack a label."""

    def given(self, role: str) -> str:
        """What the file calls that column."""
        return plain(next((c for r, c in self.columns.items() if plain(r) == role), role))

    def asks_for(self, column: str) -> bool:
        return column in (*ROLES, *map(plain, self.columns.values()))

    def check(self, key: str) -> None:
        """A misspelt role would be read as a feature, or not at all."""
        for name in map(plain, [*self.columns, *(self.names or ())]):
            close = difflib.get_close_matches(name, ROLES, n=1, cutoff=0.8)
            if close and name != close[0] and not name.startswith(close[0]):
                raise InputError(f"Config key {key} has no role {name!r}. Write {close[0]!r}.")


def plain(name: Name) -> str:
    return str(name).strip().lower()


def choose_columns(file: Place, header: Sequence[str], settings: TableSettings) -> dict[str, int]:
    """The names under which columns are read, and their positions in the file, in its order."""
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{file} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put the features in one column of vectors."
        )
    positions = {name: at for at, name in enumerate(column_names(file, list(header)))}

    def find(column: Name, key: str) -> int:
        if plain(column) not in positions:
            swapped = key == "columns" and plain(column) in ROLES
            raise InputError(
                f"{file} has no column {column!r}, only {shorten(', '.join(map(repr, header)))}. "
                f"Correct `{key}` in the table's config"
                + (", where the role comes first, as in src: user_id." if swapped else ".")
            )
        return positions[plain(column)]

    def counts(column: Name) -> bool:
        return not settings.lenient or plain(column) in positions

    mapped = {plain(role): find(c, "columns") for role, c in settings.columns.items() if counts(c)}
    taken = {*mapped.values(), *(find(c, "ignore") for c in settings.ignore if counts(c))}
    others = {name: at for name, at in positions.items() if at not in taken}
    return dict(sorted((others | mapped).items(), key=lambda item: item[1]))
