"""A label column in which a node has any number of labels."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.ingest import cells
from distgraph.ingest.ids import integers_among
from distgraph.ingest.symbols import Tokens, as_text, guess_separator, is_list, listed_values
from distgraph.schema.graph import Split
from distgraph.store.buffers import to_arrow, to_numpy
from distgraph.tasks.nodes.splits import LabelColumn

MOST_LABELS = 10_000
_FLAGS = ["0", "1", "false", "true", "0.0", "1.0"]


class LabelSets(NamedTuple):
    classes: pa.Array
    """Ascending."""
    members: Any
    """A sparse [nodes, classes] of ones."""
    labelled: Array
    """By node. One that is known to have no labels is labelled too."""
    as_flags: bool
    """Whether each cell was a row of zeros and ones."""


def read_label_sets(column: LabelColumn, separator: str | None) -> LabelSets:
    values = column.values
    labelled = to_numpy(values.is_valid())
    try:
        cell_values = values if is_list(values.type) else as_text(values)
        tokens = listed_values(cell_values, separator or guess_separator(cell_values))
    except pa.ArrowException:
        raise InputError(f"{column} holds {values.type}. Store lists of labels there.") from None
    flags = _flags(tokens, labelled)
    classes, rows, codes = flags or _names(tokens)
    if not 1 <= len(classes) <= MOST_LABELS:
        raise InputError(
            f"{column} has {len(classes):,} different labels. "
            f"Multi-label classification needs from 1 to {MOST_LABELS:,}."
        )
    if not flags and not is_list(values.type) and (split := column.given_split) is not None:
        labelled = labelled | (split != Split.NONE)  # in text, an empty list is an empty cell
    members = csr_array((np.ones(len(rows), np.bool_), (rows, codes)), (len(values), len(classes)))
    return LabelSets(classes, members.astype(np.float32), labelled, bool(flags))


def _flags(tokens: Tokens, labelled: Array) -> tuple[pa.Array, Array, Array] | None:
    lengths = np.bincount(tokens.rows, minlength=len(labelled))[labelled]
    if not len(lengths) or lengths.min() < max(lengths.max(), 2):
        return None
    found = cells.find_words(tokens.text, _FLAGS)
    if found.min() < 0:
        return None
    ones = np.flatnonzero(found % 2)
    return to_arrow(np.arange(lengths[0])), tokens.rows[ones], ones % lengths[0]


def _names(tokens: Tokens) -> tuple[pa.Array, Array, Array]:
    classes = pc.unique(tokens.text)
    integers, _ = integers_among(classes)
    classes = (integers if len(integers) == len(classes) else classes).sort()
    codes = pc.index_in(tokens.text, value_set=classes.cast(tokens.text.type))
    return classes, tokens.rows, to_numpy(codes)
