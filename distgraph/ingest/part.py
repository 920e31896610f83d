"""One file of a table, whose columns are read under the names that the config gives them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from distgraph.files import Place
from distgraph.ingest.mapping import TableSettings, choose_columns, plain
from distgraph.ingest.rows import Rows
from distgraph.store.buffers import text_array, to_numpy
from distgraph.store.scratch import Block

_NUMBERS = "ROW"
"""The names of columns are in lower case."""


@dataclass(frozen=True)
class PartFile:
    place: Place
    constants: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that its path gives, as in split=train/."""


@dataclass(frozen=True)
class Stretch:
    """Rows that were set aside in scratch space."""

    block: Block
    start: int
    stop: int


class Part:
    types: dict[str, pa.DataType]
    is_empty: bool
    header_line: int | None = None
    """As in `Rows`."""

    def __init__(
        self,
        file: PartFile,
        header: Sequence[str],
        types: Sequence[pa.DataType],
        settings: TableSettings,
    ) -> None:
        self.file = file.place
        stored = set(map(plain, header))
        constants = {name: value for name, value in file.constants.items() if name not in stored}
        self._constants = dict(enumerate(constants.values(), len(header)))
        header, types = [*header, *constants], [*types, *[pa.large_string()] * len(constants)]
        self._positions = choose_columns(self.file, header, settings)
        self.types = {name: types[at] for name, at in self._positions.items()}
        self.renamed = {plain(role): str(column) for role, column in settings.columns.items()}
        self._stretches: list[Stretch] | None = None

    def batches(self, names: Sequence[str], batch_values: int, notes: list[str]) -> Iterator[Rows]:
        if self._stretches is not None:
            yield from (self._unpack(stretch, names) for stretch in self._stretches)
            return
        places = {name: self._positions[name] for name in names}
        stored = {name: at for name, at in places.items() if at not in self._constants}
        for rows in self._read(stored, batch_values, notes):
            columns = {
                name: rows.columns[name] if name in stored else self._repeat(at, len(rows))
                for name, at in places.items()
            }
            yield replace(rows, columns=columns, renamed=self.renamed)

    def pieces(self) -> list[Self]:
        return [self]

    def set_aside(self, stretches: list[Stretch], names: Sequence[str]) -> Self:
        """The same file for messages, with only those rows and columns."""
        part = copy.copy(self)
        part._stretches, part.types = stretches, {name: self.types[name] for name in names}
        return part

    def _read(self, columns: dict[str, int], batch_values: int, notes: list[str]) -> Iterator[Rows]:
        raise NotImplementedError

    def _repeat(self, position: int, count: int) -> pa.Array:
        value = self._constants[position]
        if value is None:
            return pa.nulls(count, pa.large_string())
        return pa.repeat(text_array([value])[0], count)

    def _unpack(self, stretch: Stretch, names: Sequence[str]) -> Rows:
        content = stretch.block.read(start=stretch.start, stop=stretch.stop)["byte"]
        batch = pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
        columns = {name: batch[name] for name in names}
        return Rows(self.file, columns, to_numpy(batch[_NUMBERS]), self.header_line, self.renamed)


def numbered_batch(columns: Mapping[str, pa.Array], numbers: pa.Array) -> pa.RecordBatch:
    """What a `Stretch` holds, as an Arrow stream."""
    return pa.RecordBatch.from_arrays([*columns.values(), numbers], [*columns, _NUMBERS])
