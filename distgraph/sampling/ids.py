"""From the user's ids to node indices."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.jit import kernel
from distgraph.store.buffers import text_bytes, to_arrow, to_numpy


def find_ids(known: pa.Array, ids: Any, node_type: str) -> Nodes:
    """Where each id is in the ascending `known`. As in tables, 7 is "7" and not "007"."""
    given = as_ids(ids, node_type)
    nodes = locate_ids(known, given, node_type)
    if (nodes < 0).any():
        raise InputError(f"No {node_type!r} node has the id {given[nodes.argmin()].as_py()!r}.")
    return nodes


def locate_ids(known: pa.Array, ids: Any, node_type: str) -> Nodes:
    """As `find_ids`, with -1 for an id that is not there."""
    given = as_ids(ids, node_type)
    if not len(given) or not len(known):
        return np.full(len(given), -1, np.int32)
    if known.type == pa.int64() and given.type != known.type:
        numbers = [int(text) if _is_integer(text) else 0 for text in given.to_pylist()]
        places = np.searchsorted(to_numpy(known), numbers)
    else:
        given = given.cast(known.type)
        places = count_below(known, given)
    places = places.clip(max=len(known) - 1)
    same = pc.equal(known.take(to_arrow(places)).cast(given.type), given)
    return np.where(to_numpy(same), places, -1).astype(np.int32)


def count_below(known: pa.Array, given: pa.Array) -> Array:
    """For each id, how many of the ascending `known` are smaller. Both have one Arrow type."""
    if known.type == pa.int64():
        return np.searchsorted(to_numpy(known), to_numpy(given))
    return _search_texts(*text_bytes(known), *text_bytes(given))


def as_ids(ids: Any, node_type: str) -> pa.Array:
    try:
        if isinstance(ids, str | int | np.integer):
            ids = [ids]
        given = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        if not isinstance(given, pa.Array):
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
