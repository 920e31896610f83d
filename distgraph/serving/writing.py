"""Answers on a terminal, or as Parquet, or CSV that a spreadsheet cannot take for formulas."""

import itertools
import os
import uuid
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from distgraph.errors import InputError
from distgraph.files import CHECKPOINTS, MANIFEST, Place
from distgraph.output import ATTEMPTS, LAST_METRICS, RESULTS, WITHHELD
from distgraph.publishing.manifest import read_manifest
from distgraph.publishing.versions import CURRENT, VERSIONS, results_at
from distgraph.reporting.tables import print_items, print_rows
from distgraph.store.buffers import text_array

_FORMULA = r"^('|[\t\r\n]|[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NUMBER = r"^[-+]\d+(\.\d+)?([eE][-+]?\d+)?$"
_OF_A_RUN = *RESULTS, MANIFEST, LAST_METRICS, WITHHELD, ATTEMPTS, CHECKPOINTS, "graph"
MOST_SHOWN, MOST_LISTED = 200, 5
SEPARATOR = " | "
"""Between the entries of a list, in one cell."""


def check_out(out: str, run: str, others: Iterable[str | None]) -> Place:
    """Before any work is done. `others` are further files or folders that are being read."""
    place, root = Place.at(out), Place.at(run)
    if not place.name.lower().endswith((".csv", ".parquet")) or place.fs.isdir(place.path):
        raise InputError(f"--out is {out}. Name a file that ends in .csv or .parquet.")
    config: dict[str, Any] = read_manifest(results := results_at(root)).config
    folders = results, Place.at(config["output"])
    kept = [folder / name for folder in folders for name in _OF_A_RUN]
    kept += [root / CURRENT, root / VERSIONS]
    kept += [Place.at(given) for given in (config["graph"]["store"], *others) if given]
    if tables := config["graph"].get("tables"):
        kept += [Place.at(tables) / "nodes", Place.at(tables) / "edges"]
    for own in kept:
        if f"{_real(place)}/".startswith(f"{_real(own)}/"):
            raise InputError(f"--out would write into {own}, which is an input. Name another file.")
    return place


def deliver(tables: Iterable[pa.Table], out: Place | None) -> None:
    if out:
        print(f"Wrote {write_tables(tables, out):,} rows to {out}")
    else:
        show_tables(tables)


def show_tables(tables: Iterable[pa.Table]) -> None:
    """Only as many pieces are computed as are shown."""
    rows: list[list[str]] = []
    for table in tables:
        header = table.column_names
        columns = (column.to_pylist() for column in table[: MOST_SHOWN + 1].columns)
        rows += [list(map(_shown, header, row)) for row in zip(*columns, strict=True)]
        if len(rows) > MOST_SHOWN:
            break
    if "removed" in header and rows:
        # Side by side with its reasons, a prediction would not fit a terminal.
        width = header.index("removed")
        for about, own in itertools.groupby(rows[:MOST_SHOWN], lambda row: row[:width]):
            print_items("  ".join(f"{n}: {c}" for n, c in zip(header, about, strict=False) if c))
            print_rows(header[width:], (row[width:] for row in own))
    else:
        print_rows(header, rows[:MOST_SHOWN])
    if len(rows) > MOST_SHOWN:
        print(f"These are the first {MOST_SHOWN} rows. For all, add --out FILE.csv.")


def _shown(name: str, value: object) -> str:
    if isinstance(value, list):
        rest = [f"{len(value) - MOST_LISTED} more"] * (len(value) > MOST_LISTED)
        return ", ".join([*(_shown(name, entry) for entry in value[:MOST_LISTED]), *rest])
    if isinstance(value, float):
        return f"{value:.6g}" if name == "prediction" else f"{value:.3f}"
    return "" if value is None else str(value)


def write_tables(tables: Iterable[pa.Table], out: Place) -> int:
    """Readers see the old file or the whole new one. Returns the number of rows."""
    as_csv, rows = out.name.lower().endswith(".csv"), 0
    pieces = iter(map(for_spreadsheets, tables) if as_csv else tables)
    first, draft = next(pieces), out.parent / f".{uuid.uuid4().hex}.draft"
    try:
        with draft.open_for_writing() as file:
            kind = pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter
            with kind(file, first.schema) as writer:
                for table in itertools.chain([first], pieces):
                    writer.write_table(table)
                    rows += len(table)
        draft.move_to(out)
    finally:
        draft.remove()
    return rows


def for_spreadsheets(table: pa.Table) -> pa.Table:
    """Text that could start a formula gets an apostrophe before it. So does text that starts with
    one, so that removing one from the start of a cell always gives the text back."""
    columns = [_defused(_joined(column.combine_chunks())) for column in table.columns]
    return pa.Table.from_arrays(columns, _defused(text_array(table.column_names)).to_pylist())


def _joined(column: pa.Array) -> pa.Array:
    if not pa.types.is_nested(column.type):
        return column
    return pc.binary_join(column.cast(pa.large_list(pa.large_string())), text_array([SEPARATOR])[0])


def _defused(column: pa.Array) -> pa.Array:
    if column.type not in (pa.string(), pa.large_string()):
        return column
    risky = pc.and_not(*(pc.match_substring_regex(column, each) for each in (_FORMULA, _NUMBER)))
    return pc.if_else(risky, pc.binary_replace_slice(column, 0, 0, "'"), column)


def _real(place: Place) -> str:
    return os.path.realpath(place.path) if place.is_local else str(place)
