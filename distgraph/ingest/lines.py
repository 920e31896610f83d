"""Text files line by line: their first lines, and blocks of rows that hold no line breaks."""

import contextlib
import csv
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.limits import MAX_LINE_BYTES
from distgraph.ingest.rows import shorten

SPACES = " "
"""As a separator: any run of spaces and tabs."""
Line = tuple[int, str]
"""Its number, from 1, and its text."""

_NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8)."
_TOO_LONG = "has a row of over a megabyte. Close any open quote, or use Parquet."
_HEAD_LINES, _HEAD_LETTERS, _LEADING_LINES = 200, 1 << 16, 100_000
_COMMENT = re.compile(r'(?m)^[ \t]*"?(?:[#%]|//).*')
_BLANK = re.compile(r'(?m)^[ \t,;|"]+$')


def compression_of(file: Place) -> str | None:
    return "gzip" if file.name.lower().endswith(".gz") else None


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def split_line(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == SPACES else line
    return [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def first_lines(file: Place, skip: int = 0) -> list[Line]:
    """Those that are not blank."""
    found: list[Line] = []
    rows = letters = 0
    with explaining_errors(file), file.fs.open(file.path, "rb") as raw:
        text = as_text(raw, compression_of(file))
        for number in itertools.count(1):
            line = text.readline(MAX_LINE_BYTES + 1)
            if not line or rows == _HEAD_LINES or (letters > _HEAD_LETTERS and rows > 2):
                break
            if "\0" in line:
                raise InputError(f"{file} {_NOT_UTF8}")
            if len(line) > MAX_LINE_BYTES and rows < 2:
                raise InputError(f"{file} {_TOO_LONG}")
            if number > _LEADING_LINES or letters > 16 * MAX_LINE_BYTES:
                raise InputError(f"{file} starts with too many comments or empty lines. Cut them.")
            letters += len(line)
            if number > skip and line.strip(',;|\t "\n'):
                found.append((number, line.rstrip("\n")))
                rows += not is_comment(line)
    return found


def as_text(raw: BinaryIO, compression: str | None) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(raw, compression=compression), encoding="utf-8-sig")


def line_blocks(file: Place, text: io.TextIOWrapper, size: int, skip: int) -> Iterator[Line]:
    """Whole lines, each block with the number of its first."""
    for _ in range(skip):
        text.readline(MAX_LINE_BYTES + 1)
    first = skip + 1
    while block := text.read(size):
        if len(rest := text.readline(MAX_LINE_BYTES + 1)) > MAX_LINE_BYTES:
            raise InputError(f"{file} {_TOO_LONG}")
        block += rest
        yield first, block
        first += block.count("\n")


def without_comments(file: Place, block: Line, separator: str, width: int) -> str:
    """Their lines stay, empty. A row of ids such as #python must not pass for a comment."""
    first, text = block

    def blank(comment: re.Match[str]) -> str:
        line = comment[0].strip()
        if re.match(r'"?([#%]|//)\w', line) and len(split_line(line, separator)) == width:
            number = first + text.count("\n", 0, comment.start())
            raise InputError(
                f"{file}, line {number}: {shorten(line)!r} could be a comment or a row. Put a "
                "space after a comment's first sign, or set `comments: false` for this table."
            )
        return ""

    return _COMMENT.sub(blank, text) if "#" in text or "%" in text or "/" in text else text


def parse_block(file: Place, block: Line, separator: str, width: int) -> list[pa.Array]:
    """Columns of text with a row for every line, so that rows keep their numbers."""
    first, text = block
    if separator == SPACES:
        text = text.replace("\t", " ")
        if any(run in f"\n{text}\n" for run in ("  ", "\n ", " \n")):
            text = re.sub(r'(?m)("[^"\n]*")|^ +| +$|( ) +', r"\1\2", text)
    with explaining_errors(file, first - 1, "the first row"):
        try:
            return _parse(text, separator, width)
        except pa.ArrowInvalid:
            # Searching every block for these would take longer than parsing it.
            spare = rf"(?m)^((?:[^\n{re.escape(separator)}]*{re.escape(separator)}){{{width - 1}}}"
            spare += rf"[^\n{re.escape(separator)}]*)[ {re.escape(separator)}]+$"
            return _parse(re.sub(spare, r"\1", _BLANK.sub("", text)), separator, width)


def _parse(text: str, separator: str, width: int) -> list[pa.Array]:
    names, content = list(map(str, range(width))), (text or "\n").encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        as_cells(names),
    )
    return [column.combine_chunks() for column in table.columns]


def as_cells(names: list[str]) -> pyarrow.csv.ConvertOptions:
    types = dict.fromkeys(names, pa.large_string())
    return pyarrow.csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True
    )


@contextlib.contextmanager
def explaining_errors(file: Place, lines_above: int = 0, top: str = "the header") -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{file} {_NOT_UTF8}") from None
    except (OSError, EOFError, zlib.error, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{file}{_explain(str(error), lines_above, top)}") from None


def _explain(error: str, lines_above: int, top: str) -> str:
    if "invalid UTF8" in error:
        return f" {_NOT_UTF8}"
    if ragged := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.*)", error):
        line, expected, found, text = ragged.groups()
        return (
            f", line {int(line) + lines_above}: {top} has {expected} cells, but {shorten(text)!r} "
            f"has {found}. Complete or remove the line, and put quotes around cells that hold "
            "the separator."
        )
    if "straddl" in error:
        return f" {_TOO_LONG}"
    return f" cannot be read as CSV ({shorten(error)}). Export or copy it again."
