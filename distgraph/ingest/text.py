"""Reads a text file in batches of text cells."""

import contextlib
import copy
import gzip
import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distgraph.errors import InputError
from distgraph.ingest import lines
from distgraph.ingest.cells import is_true
from distgraph.ingest.dialect import find_dialect, is_numeral
from distgraph.ingest.limits import MAX_LINE_BYTES
from distgraph.ingest.mapping import TableSettings
from distgraph.ingest.part import Part, PartFile
from distgraph.ingest.rows import NO_HEADER, Rows, column_names, shorten
from distgraph.store.buffers import text_array, text_bytes, to_arrow, to_numpy
from distgraph.store.cache import unnamed_copy


class TextPart(Part):
    """It is one piece, read from its start, as a quoted cell may hide a line break anywhere."""

    def __init__(self, file: PartFile, settings: TableSettings, required: Sequence[str]) -> None:
        stored = [name for name in map(settings.given, required) if name not in file.constants]
        self.dialect = dialect = find_dialect(file.place, settings, stored)
        super().__init__(file, dialect.names, [pa.large_string()] * len(dialect.names), settings)
        self.is_empty = dialect.is_empty
        self.header_line = dialect.lines_above if settings.names is None else NO_HEADER
        self._names = column_names(self.file, dialect.names)
        self._has_comments = settings.comments and settings.names is not None
        self._compression = lines.compression_of(self.file)
        self._head: bytes | None = None

    def head(self, size: int) -> tuple[Self, float]:
        """The rows in the first `size` bytes of text, and the share of the file that they take."""
        with lines.explaining_errors(self.file), self.file.fs.open(self.file.path, "rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if self._compression else raw
            text = stream.read(size + 1)
            share = raw.tell() / self.file.fs.size(self.file.path)
        part = copy.copy(self)
        part._compression = None
        part._head = _whole_rows(text) if len(text) > size else text
        return part, share * len(part._head) / len(text)

    def _read(self, columns: dict[str, int], batch_values: int, notes: list[str]) -> Iterator[Rows]:
        notes.extend(self.dialect.notes)
        by_lines = self.header_line == NO_HEADER or self.dialect.separator == lines.SPACES
        # Arrow reads 32 blocks ahead. A block has to hold the longest row.
        block = max(batch_values * 4, MAX_LINE_BYTES, len(self._names) * 2048)
        rows = None
        with lines.explaining_errors(self.file):
            for first, cells in self._line_blocks(block) if by_lines else self._csv_blocks(block):
                named = dict(zip(self._names, cells, strict=True))
                numbers = range(first, first + len(cells[0]))
                filled = _without_blank_rows(Rows(self.file, named, numbers, self.header_line))
                if len(filled):
                    rows = filled
                    self._note_line_breaks(rows, notes)
                    self._refuse_second_header(rows)
                    wanted = {name: rows.columns[self._names[at]] for name, at in columns.items()}
                    yield replace(rows, columns=wanted)
        if rows:
            _refuse_open_quote(rows)
            self._check_footer(rows, notes)

    def _csv_blocks(self, size: int) -> Iterator[tuple[int, list[pa.Array]]]:
        first = 1
        try:
            for columns in self._csv_batches(size):
                yield first, columns
                first += len(columns[0])
        except pa.ArrowInvalid as error:
            if not re.search(r"columns, got \d+: [ \t,;|]+$", str(error)):
                raise
            # Arrow's stream cannot pass over a line of spaces and keep the rows' numbers.
            for start, columns in self._line_blocks(size):
                if (done := max(first - start, 0)) < len(columns[0]):
                    yield start + done, [column[done:] for column in columns]

    def _csv_batches(self, size: int) -> Iterator[list[pa.Array]]:
        with self._local_path() as path:
            for batch in pyarrow.csv.open_csv(
                pa.input_stream(pa.OSFile(path), compression=self._compression),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=size,
                    skip_rows=self.dialect.lines_above,
                    column_names=self._names,
                ),
                # Empty lines are kept here, so that rows keep their numbers.
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                lines.as_cells(self._names),
            ):
                yield batch.columns

    def _line_blocks(self, size: int) -> Iterator[tuple[int, list[pa.Array]]]:
        file, separator, width = self.file, self.dialect.separator, len(self._names)
        above = self.dialect.lines_above
        row = above + 1 if self.header_line == NO_HEADER else 1
        with file.fs.open(file.path, "rb") if self._head is None else io.BytesIO(self._head) as raw:
            text = lines.as_text(raw, self._compression)
            for first, block in lines.line_blocks(file, text, size, above):
                if self._has_comments:
                    block = lines.without_comments(file, (first, block), separator, width)
                cells = lines.parse_block(file, (first, block), separator, width)
                yield row, cells
                row += len(cells[0])

    def _refuse_second_header(self, rows: Rows) -> None:
        """Files joined with cat would otherwise add nodes called src and dst."""
        same = np.full(len(rows), bool(self.dialect.header))
        for cell, column in zip(self.dialect.header, rows.columns.values(), strict=False):
            if cell and same.any():
                same &= is_true(pc.equal(pc.ascii_trim(column, " \t"), text_array([cell])[0]))
        if same.any() and not all(map(is_numeral, self.dialect.header)):
            raise InputError(f"{rows.where(int(same.argmax()))} repeats the header. Remove it.")

    def _check_footer(self, rows: Rows, notes: list[str]) -> None:
        """A last line such as "Total 25" would otherwise be an edge."""
        start = rows.columns[self._names[0]][-1].as_py() or ""
        if re.fullmatch(r"(grand )?totals?:?|sum:?", start.strip().lower()):
            notes.append(f"{self.file.name}: read the last line, {start!r}, as a row.")
        for at in self.dialect.numbered:
            *before, last = [cell or "" for cell in rows.columns[self._names[at]][-50:].to_pylist()]
            numbers = len(before) > 1 and all(is_numeral(cell.strip()) for cell in before)
            if numbers and last.strip() and not is_numeral(last.strip()):
                raise InputError(
                    f"{rows.where(len(rows) - 1)}: {shorten(last)!r} follows ids that are numbers. "
                    f"Remove the line if it is a footer, or set `skip: {self.dialect.lines_above}` "
                    "for this table if it is a row."
                )

    def _note_line_breaks(self, rows: Rows, notes: list[str]) -> None:
        for name, column in rows.columns.items():
            if (text_bytes(column)[1] == ord("\n")).any():
                notes.append(
                    f"{self.file.name}: quoted cells of column {name} span several lines. "
                    "If they should not, a stray quote has swallowed rows."
                )

    @contextlib.contextmanager
    def _local_path(self) -> Iterator[str]:
        if self.file.is_local and self._head is None:
            yield self.file.path
            return
        # Arrow reads ahead on its own thread, which must not call into Python as that exits.
        with unnamed_copy(self.file) if self._head is None else tempfile.TemporaryFile() as file:
            file.write(self._head or b"")
            file.seek(0)
            yield f"/dev/fd/{file.fileno()}"


def _whole_rows(text: bytes) -> bytes:
    """Up to the last line break outside quotes or, if a stray quote hides them all, the last."""
    codes = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero((codes == ord("\n")) | (codes == ord("\r")))
    outside = breaks[np.searchsorted(np.flatnonzero(codes == ord('"')), breaks) % 2 == 0]
    ends = outside if len(outside) > 2 else breaks
    return text[: ends[-1] + 1] if len(ends) else text


def _without_blank_rows(rows: Rows) -> Rows:
    blank = np.ones(len(rows), np.bool_)
    for column in rows.columns.values():
        blank &= to_numpy(pc.or_kleene(column.is_null(), pc.ascii_is_space(column)))
        if not blank.any():
            return rows
    kept = to_arrow(~blank)
    columns = {name: column.filter(kept) for name, column in rows.columns.items()}
    return Rows(rows.file, columns, np.flatnonzero(~blank) + rows.numbers[0], rows.header_line)


def _refuse_open_quote(rows: Rows) -> None:
    """Arrow takes the end of the file as a closing quote."""
    name, column = list(rows.columns.items())[-1]
    if (column[-1].as_py() or "").endswith("\n"):
        raise rows.error(len(rows) - 1, name, "a quote opens here and never closes. Close it.")
