"""Label columns: as given in Parquet, and typed as a whole in CSV."""

import pyarrow as pa
import pyarrow.compute as pc

from distgraph.errors import InputError
from distgraph.ingest import cells
from distgraph.ingest.table import Table
from distgraph.ingest.text import TextPart
from distgraph.store.buffers import to_arrow, to_numpy


def is_label(column: str) -> bool:
    return column == "label" or column.startswith("label_")


def join_labels(table: Table, name: str, parts: list[pa.Array]) -> pa.Array:
    try:
        if any(isinstance(part, TextPart) for part in table.parts):
            text = pa.concat_arrays([part.cast(pa.large_string()) for part in parts])
            return _typed(table, _without_empty(pc.utf8_trim_whitespace(text)))
        # A part without labels may have been written with any type.
        schemas = [pa.schema({"label": p.type}) for p in parts if p.null_count < len(p)]
        kind = parts[0].type
        if schemas:
            kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        labels = pa.concat_arrays(
            [p.cast(kind) if p.null_count < len(p) else pa.nulls(len(p), kind) for p in parts]
        )
    except pa.ArrowException:
        kinds = " and ".join(sorted({str(part.type) for part in parts}))
        raise InputError(
            f"{table.place}, column {name}: its parts hold {kinds}. Give them one type."
        ) from None
    return _without_empty(labels) if cells.is_text(kind) else cells.without_nan(labels)


def _without_empty(text: pa.Array) -> pa.Array:
    return cells.null_where(text, to_arrow(to_numpy(pc.binary_length(text)) == 0))


def _typed(table: Table, text: pa.Array) -> pa.Array:
    missing = cells.find_words(text, list(cells.MISSING)) >= 0
    numeric = cells.matches(text, cells.NUMBER)
    if not (numeric | missing).all() or not numeric.any():
        if numeric.sum() > len(text) / 2:
            word = text[int((numeric | missing).argmin())].as_py()
            table.note(f"labels are read as text, because {word!r} is not a number.")
        return text
    if marked := int(missing.sum()) - text.null_count:
        table.note(f"{marked:,} labels such as NA, among numbers, are read as missing.")
    numbers = pc.ascii_ltrim(cells.null_where(text, to_arrow(missing)), "+")
    if not (cells.matches(numbers, r"-?\d+") | missing).all():
        return numbers.cast(pa.float64())
    try:
        return numbers.cast(pa.int64())
    except pa.ArrowInvalid:
        return numbers  # beyond 64 bits, where floats would merge classes
