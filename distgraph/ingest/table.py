"""A table as one stream of rows, whatever its files."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Self

from distgraph.errors import InputError
from distgraph.ingest.folders import TableFiles, is_parquet
from distgraph.ingest.parquet import ParquetPart
from distgraph.ingest.part import Part
from distgraph.ingest.rows import Rows, shorten
from distgraph.ingest.text import TextPart

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|unnamed: 0(\.\d+)?")


class Table:
    def __init__(self, files: TableFiles, required: Sequence[str], batch_values: int) -> None:
        self.place = files.place
        self.is_of_edges = "src" in required
        self._called = f"{files.place.parent.name}/{files.place.name}"
        self._batch_values = batch_values
        self._notes: list[str] = []
        parts: list[Part] = [
            ParquetPart(file, files.settings)
            if is_parquet(file.place)
            else TextPart(file, files.settings, required)
            for file in files.parts
        ]
        self.parts = [part for part in parts if not part.is_empty]
        described = self.parts or parts[:1]
        self.columns = _data_columns(described[0])
        for part in described:
            _check_required(part, required)
            if odd := set(self.columns) ^ set(_data_columns(part)):
                raise InputError(
                    f"Only one of {described[0].file} and {part.file} has the column "
                    f"{min(odd)}. Give all parts of a table the same columns."
                )

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        for part in self.parts:
            yield from part.batches(names, self._batch_values, self._notes)

    def pieces(self) -> list[Self]:
        """Consecutive tables that can be read side by side. They depend on the files alone."""
        return [self.restricted([piece]) for part in self.parts for piece in part.pieces()]

    def restricted(self, parts: list[Part]) -> Self:
        table = copy.copy(self)
        table.parts = parts
        return table

    def without(self, column: str) -> Self:
        table = copy.copy(self)
        table.columns = [name for name in self.columns if name != column]
        return table

    def divided(self, name: str, parts: list[Part], columns: list[str]) -> Self:
        """The rows of one relation or type, after they were set aside."""
        table = self.restricted(parts)
        table.columns, table._called = columns, f"{self._called} ({name})"
        return table

    def noting(self, notes: list[str]) -> Self:
        """The same table, with its notes going to that list."""
        table = copy.copy(self)
        table._notes = notes
        return table

    def note(self, text: str) -> None:
        self._notes.append(f"{self._called}: {text}")


def _data_columns(part: Part) -> list[str]:
    return [name for name in part.types if not _PANDAS_INDEX.fullmatch(name)]


def _check_required(part: Part, required: Sequence[str]) -> None:
    for name in required:
        if name not in part.types:
            found = shorten(", ".join(map(repr, part.types)))
            remedy = f"Rename a column, or map it in the config, as in `columns: {{{name}: NAME}}`."
            if isinstance(part, TextPart):
                remedy += (
                    " If that line is a title, set `skip`; if the file has no header, set `names`."
                    " `distgraph init FOLDER` writes such a config."
                )
            raise InputError(f"{part.file} has no column {name}, only {found}. {remedy}")
