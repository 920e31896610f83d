"""Reads a Parquet file in batches."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.errors import InputError
from distgraph.ingest.mapping import TableSettings
from distgraph.ingest.part import Part, PartFile
from distgraph.ingest.rows import Rows

PIECE_VALUES = 1 << 23
"""A file is read in pieces of whole row groups, each with at least this many values."""


class ParquetPart(Part):
    def __init__(self, file: PartFile, settings: TableSettings) -> None:
        self.file = file.place
        with self._open() as reader:
            schema, metadata = reader.schema_arrow, reader.metadata
        super().__init__(file, schema.names, list(map(_plain_type, schema.types)), settings)
        self.is_empty = not metadata.num_rows
        self.header: list[str] = schema.names
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self.group_rows: list[int] = [group.num_rows for group in groups]
        self._group_values = [
            sum(group.column(i).num_values for i in range(group.num_columns)) for group in groups
        ]
        self._first_group, self._first_row = 0, 1
        self._most_values: int | None = None

    def pieces(self) -> list[Self]:
        if self._stretches is not None:
            return [self]
        pieces, start, values = [], 0, 0
        for stop, group_values in enumerate(self._group_values, 1):
            values += group_values
            if values >= PIECE_VALUES or stop == len(self._group_values):
                pieces.append(self._groups(start, stop))
                start, values = stop, 0
        return pieces

    def head(self, values: int) -> Self:
        """Reading it stops after about so many values."""
        part = copy.copy(self)
        part._most_values = values
        return part

    def _groups(self, start: int, stop: int) -> Self:
        piece = copy.copy(self)
        piece._first_group += start
        piece._first_row += sum(self.group_rows[:start])
        piece.group_rows = self.group_rows[start:stop]
        piece._group_values = self._group_values[start:stop]
        return piece

    def _read(self, columns: dict[str, int], batch_values: int, notes: list[str]) -> Iterator[Rows]:
        given = {name: self.header[position] for name, position in columns.items()}
        with self._open() as reader:
            groups = range(self._first_group, self._first_group + len(self.group_rows))
            size = max(batch_values // self._values_in_a_row(reader, groups, given), 1)
            first = self._first_row
            wanted = list(dict.fromkeys(given.values()))
            batches = reader.iter_batches(size, list(groups), wanted, use_threads=False)
            most = self._most_values and -(-self._most_values // batch_values)
            for batch in itertools.islice(batches, most):
                cells = {name: batch[given[name]].cast(self.types[name]) for name in given}
                yield Rows(self.file, cells, range(first, first + len(batch)))
                first += len(batch)

    def _values_in_a_row(self, reader: pq.ParquetFile, groups: range, names: dict[str, str]) -> int:
        """In the widest row group. Eight bytes of text count as one value."""
        given = set(names.values())
        lists = tuple(f"{names[n]}." for n in names if self.types[n].num_fields)
        widest = 1
        for group in map(reader.metadata.row_group, groups):
            leaves = map(group.column, range(group.num_columns))
            read = (
                c for c in leaves if c.path_in_schema in given or c.path_in_schema.startswith(lists)
            )
            widest = max(widest, sum(map(_values_in, read)) // max(group.num_rows, 1))
        return widest

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        file = self.file
        try:
            # Columns are read in turns, so fsspec's read-ahead would fetch each part many times.
            with (
                pa.OSFile(file.path)
                if file.is_local
                else file.fs.open(file.path, cache_type="none")
            ) as stream:
                # Buffered, so that a row group larger than memory can be read.
                buffer_size = 1 << (18 if file.is_local else 22)
                yield pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False)
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{file} cannot be read as Parquet ({str(error).strip()}). Export or copy it again."
            ) from None


def _values_in(column: pq.ColumnChunkMetaData) -> int:
    if column.physical_type != "BYTE_ARRAY":
        return column.num_values
    # Dictionary encoding hides the length of text, but the largest value gives an idea of it.
    known = column.is_stats_set and column.statistics.has_min_max
    example = len(column.statistics.max_raw) if known else 0
    return column.num_values + max(column.total_uncompressed_size, example * column.num_values) // 8


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    is_text = kind in (pa.string(), pa.string_view(), pa.null())
    return pa.large_string() if is_text else kind
