"""Reads a Parquet file in batches."""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.rows import Rows, column_names


class ParquetPart:
    def __init__(self, file: Place) -> None:
        self.file = file
        with self._open() as reader:
            schema, metadata = reader.schema_arrow, reader.metadata
        names = column_names(file, schema.names)
        self.types = dict(zip(names, map(_plain_type, schema.types), strict=True))
        self.is_empty = not metadata.num_rows
        self._given_name = dict(zip(names, schema.names, strict=True))

    def batches(self, names: Sequence[str], batch_values: int) -> Iterator[Rows]:
        given = [self._given_name[name] for name in names]
        with self._open() as reader:
            size = max(batch_values // self._values_in_a_row(reader, names), 1)
            first = 1
            for batch in reader.iter_batches(size, columns=given, use_threads=False):
                columns = {
                    name: batch[self._given_name[name]].cast(self.types[name]) for name in names
                }
                yield Rows(self.file, columns, range(first, first + len(batch)))
                first += len(batch)

    def _values_in_a_row(self, reader: pq.ParquetFile, names: Sequence[str]) -> int:
        lists = tuple(f"{self._given_name[n]}." for n in names if self.types[n].num_fields)
        widest = 0
        for group in map(reader.metadata.row_group, range(reader.num_row_groups if lists else 0)):
            leaves = map(group.column, range(group.num_columns))
            values = sum(c.num_values for c in leaves if c.path_in_schema.startswith(lists))
            widest = max(widest, values // max(group.num_rows, 1))
        return len(names) + widest

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        file = self.file
        try:
            with pa.OSFile(file.path) if file.is_local else file.fs.open(file.path) as stream:
                # Buffered, so that a row group larger than memory can be read.
                yield pq.ParquetFile(stream, buffer_size=1 << 18, pre_buffer=False)
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{file} cannot be read as Parquet ({str(error).strip()}). Export or copy it again."
            ) from None


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    is_text = kind in (pa.string(), pa.string_view(), pa.null())
    return pa.large_string() if is_text else kind
