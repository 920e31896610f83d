"""A table as one stream of rows, whatever its files."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Self

from distgraph.errors import InputError
from distgraph.ingest.discovery import TableFiles, is_parquet
from distgraph.ingest.parquet import ParquetPart
from distgraph.ingest.rows import Rows, shorten
from distgraph.ingest.text import TextPart

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|unnamed: 0(\.\d+)?")


class Table:
    def __init__(self, files: TableFiles, required: Sequence[str], batch_values: int) -> None:
        self.place = files.place
        self._batch_values = batch_values
        self._notes: list[str] = []
        parts = [ParquetPart(f) if is_parquet(f) else TextPart(f) for f in files.parts]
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

    def restricted(self, parts: list[ParquetPart | TextPart]) -> Self:
        table = copy.copy(self)
        table.parts = parts
        return table

    def noting(self, notes: list[str]) -> Self:
        """The same table, with its notes going to that list."""
        table = copy.copy(self)
        table._notes = notes
        return table

    def note(self, text: str) -> None:
        self._notes.append(f"{self.place.parent.name}/{self.place.name}: {text}")


def _data_columns(part: ParquetPart | TextPart) -> list[str]:
    return [name for name in part.types if not _PANDAS_INDEX.fullmatch(name)]


def _check_required(part: ParquetPart | TextPart, required: Sequence[str]) -> None:
    for name in required:
        if name not in part.types:
            found = shorten(", ".join(map(repr, part.types)))
            remedy = f"The table needs {' and '.join(required)}; rename or add that column."
            if isinstance(part, TextPart):
                remedy += (
                    " The header must be the first line, with no title or comment above it,"
                    " and separated by commas, semicolons, tabs or |."
                )
            raise InputError(f"{part.file} has no column {name}, only {found}. {remedy}")
