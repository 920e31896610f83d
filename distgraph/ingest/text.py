"""Reads a CSV or TSV file in batches of text cells. DuckDB finds the separator; Arrow parses."""

import contextlib
import copy
import csv
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.cells import is_true
from distgraph.ingest.rows import Rows, column_names, shorten
from distgraph.store.buffers import text_array, text_bytes, to_arrow, to_numpy
from distgraph.store.cache import unnamed_copy

_NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8)."


class TextPart:
    def __init__(self, file: Place) -> None:
        self.file = file
        self._compression = "gzip" if file.name.lower().endswith(".gz") else None
        self._header_line, header, self.is_empty = self._read_head()
        self._separator = _separator(header)
        with self._explaining_errors():
            cells = next(csv.reader([header], delimiter=self._separator, skipinitialspace=True))
        self._header_cells = cells
        self.types = dict.fromkeys(column_names(file, cells), pa.large_string())
        self._head: bytes | None = None

    def pieces(self) -> list[Self]:
        """A file is read from its start, as a quoted cell may hide a line break anywhere."""
        return [self]

    def head(self, size: int) -> tuple[Self, float]:
        """The rows in the first `size` bytes of text, and the share of the file that they take."""
        with self._explaining_errors(), self.file.fs.open(self.file.path, "rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if self._compression else raw
            text = stream.read(size + 1)
            share = raw.tell() / self.file.fs.size(self.file.path)
        part = copy.copy(self)
        part._compression = None
        part._head = _whole_rows(text) if len(text) > size else text
        return part, share * len(part._head) / len(text)

    def batches(self, names: Sequence[str], batch_values: int, notes: list[str]) -> Iterator[Rows]:
        # Arrow reads 32 blocks ahead. A block has to hold the longest row.
        block = max(batch_values * 4, 1 << 20, len(self.types) * 2048)
        first, rows = 1, None
        with self._explaining_errors(), self._local_path() as path:
            for batch in self._reader(path, block):
                numbers = range(first, first + len(batch))
                first += len(batch)
                columns = dict(zip(self.types, batch.columns, strict=True))
                filled = _without_blank_rows(Rows(self.file, columns, numbers, self._header_line))
                if len(filled):
                    rows = filled
                    self._note_line_breaks(rows, notes)
                    self._refuse_second_header(rows)
                    wanted = {name: rows.columns[name] for name in names}
                    yield Rows(self.file, wanted, rows.numbers, self._header_line)
        if rows:
            _refuse_open_quote(rows)

    def _read_head(self) -> tuple[int, str, bool]:
        with self._explaining_errors(), self.file.fs.open(self.file.path, "rb") as raw:
            stream = pa.input_stream(raw, compression=self._compression)
            lines = enumerate(io.TextIOWrapper(stream, encoding="utf-8-sig"), 1)
            filled = ((number, line) for number, line in lines if line.strip(",;|\t \n"))
            number, header = next(filled, (0, ""))
            is_empty = next(filled, None) is None
        if not header:
            raise InputError(f"{self.file} is empty. Give it a header line, or remove it.")
        if "\0" in header:
            raise InputError(f"{self.file} {_NOT_UTF8}")
        return number, header.rstrip("\n"), is_empty

    def _reader(self, path: str, block: int) -> pyarrow.csv.CSVStreamingReader:
        return pyarrow.csv.open_csv(
            pa.input_stream(pa.OSFile(path), compression=self._compression),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=block,
                skip_rows=self._header_line,
                column_names=list(self.types),
            ),
            # Empty lines are kept here, so that rows keep their numbers.
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=self.types, null_values=[""], strings_can_be_null=True
            ),
        )

    def _refuse_second_header(self, rows: Rows) -> None:
        """Files joined with cat would otherwise add nodes called src and dst."""
        same = np.ones(len(rows), np.bool_)
        for cell, column in zip(self._header_cells, rows.columns.values(), strict=True):
            if cell and same.any():
                same &= is_true(pc.equal(column, text_array([cell])[0]))
        if same.any():
            raise InputError(f"{rows.where(int(same.argmax()))} repeats the header. Remove it.")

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

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise InputError(f"{self.file} {_NOT_UTF8}") from None
        except (OSError, EOFError, zlib.error, csv.Error, pa.ArrowException) as error:
            raise InputError(f"{self.file}{_explain(str(error))}") from None


def _whole_rows(text: bytes) -> bytes:
    """Up to the last line break outside quotes or, if a stray quote hides them all, the last."""
    codes = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero((codes == ord("\n")) | (codes == ord("\r")))
    outside = breaks[np.searchsorted(np.flatnonzero(codes == ord('"')), breaks) % 2 == 0]
    ends = outside if len(outside) > 2 else breaks
    return text[: ends[-1] + 1] if len(ends) else text


def _explain(error: str) -> str:
    if "invalid UTF8" in error:
        return f" {_NOT_UTF8}"
    if ragged := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.*)", error):
        line, expected, found, text = ragged.groups()
        return (
            f", line {line}: the header has {expected} cells, but {shorten(text)!r} has {found}. "
            "Complete or remove the line, and put quotes around cells that hold the separator."
        )
    if "straddl" in error:
        return " has a row of over a megabyte. Close any open quote, or use Parquet."
    return f" cannot be read as CSV ({shorten(error)}). Export or copy it again."


@lru_cache(maxsize=64)
def _separator(header: str) -> str:
    """From the header alone: a bad row further down must be reported, not guessed around."""
    import duckdb

    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    query = "SELECT Delimiter FROM sniff_csv(?, header = true, all_varchar = true)"
    with (
        tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="distgraph-") as sample,
        duckdb.connect(config={**config, "threads": 1}) as database,
    ):
        print(header, file=sample, flush=True)
        try:
            return database.execute(query, [sample.name]).fetchall()[0][0]
        except duckdb.Error:
            return ","  # the check for required columns then shows the header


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
