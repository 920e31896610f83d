"""From the user's ids to node indices."""

from typing import Any

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.jit import kernel
from distgraph.store.buffers import text_bytes, to_numpy


def find_ids(known: pa.Array, ids: Any, node_type: str) -> Nodes:
    """Where each id is in the ascending `known`. As in tables, 7 is "7" and not "007"."""
    given = _as_arrow(ids, node_type)
    if not len(given):
        return np.empty(0, np.int32)
    if known.type == given.type == pa.int64():
        places = np.searchsorted(to_numpy(known), to_numpy(given))
    elif known.type == pa.int64():
        numbers = [int(text) if _is_integer(text) else 0 for text in given.to_pylist()]
        places = np.searchsorted(to_numpy(known), numbers)
    else:
        given = given.cast(pa.large_string())
        places = _search_texts(*text_bytes(known), *text_bytes(given))
    places = places.clip(max=len(known) - 1)
    found = known.take(places).cast(given.type) if len(known) else pa.nulls(len(given))
    if not found.equals(given):
        missing = next(
            b for a, b in zip(found.to_pylist(), given.to_pylist(), strict=True) if a != b
        )
        raise InputError(f"No {node_type!r} node has the id {missing!r}.")
    return places.astype(np.int32)


def _as_arrow(ids: Any, node_type: str) -> pa.Array:
    try:
        if isinstance(ids, str | int | np.integer):
            ids = [ids]
        given = pa.array(np.asarray(ids) if hasattr(ids, "__array__") else ids)
        given = given.cast(pa.int64() if pa.types.is_integer(given.type) else pa.large_string())
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"Ids of {node_type!r} must be integers or text: {error}") from None
    if given.null_count:
        raise InputError(f"An id given for {node_type!r} is missing (None).")
    return given


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


@kernel
def _search_texts(bounds: Array, text: Array, wanted_bounds: Array, wanted: Array) -> Array:
    """np.searchsorted for text that stays in its memory map."""
    places = np.empty(len(wanted_bounds) - 1, np.int64)
    for i in range(len(places)):
        low, high = 0, len(bounds) - 1
        while low < high:
            middle = (low + high) // 2
            a, a_end = bounds[middle], bounds[middle + 1]
            b, b_end = wanted_bounds[i], wanted_bounds[i + 1]
            while a < a_end and b < b_end and text[a] == wanted[b]:
                a, b = a + 1, b + 1
            if b < b_end and (a == a_end or text[a] < wanted[b]):
                low = middle + 1
            else:
                high = middle
        places[i] = low
    return places
