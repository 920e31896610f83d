"""Times as a store holds them: float64, with dates as seconds since 1970 in UTC."""

import reprlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.schema.graph import Relation
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store
from distgraph.store.writer import write_file


class Span(NamedTuple):
    first: float
    last: float
    dated: bool
    """Whether the table has dates, rather than plain numbers."""


def join_spans(spans: Iterable[Span], where: object) -> Span | None:
    spans = list(spans)
    if len({span.dated for span in spans}) > 1:
        raise InputError(f"{where}, column time: it has both dates and numbers. Use one of them.")
    if not spans:
        return None
    return Span(min(s.first for s in spans), max(s.last for s in spans), spans[0].dated)


def write_span(path: Path, span: Span) -> None:
    write_file(path, {name: to_arrow(np.array([value])) for name, value in span._asdict().items()})


def time_spans(store: Store) -> dict[str, Span]:
    """Of the tables that have times, by their names."""
    files = {f"nodes/{name}": layout.time_span("nodes", n) for name, n in store.kind.items()}
    files |= {f"edges/{r}": layout.time_span("edges", n) for r, n in store.relation.items()}
    return {
        table: Span(**store.columns(file).to_pylist()[0])
        for table, file in files.items()
        if file in store.manifest.files
    }


def uses_dates(store: Store) -> bool:
    """Refuses a graph whose times cannot be compared."""
    tables = {span.dated: table for table, span in time_spans(store).items()}
    if not tables:
        raise InputError("No table has a `time` column. Add one to the edges or the nodes.")
    if len(tables) > 1:
        raise InputError(
            f"Column `time` has dates in {tables[True]} and numbers in {tables[False]}, which "
            "cannot be compared. Use one of them in all tables."
        )
    return True in tables


def is_timed(store: Store, relation: Relation) -> bool:
    """An edge is as late as the latest of its own time and those of its ends."""
    return "time" in store.relation_info(relation).columns or has_timed_end(store, relation)


def has_timed_end(store: Store, relation: Relation) -> bool:
    return any("time" in store.node_info(kind).columns for kind in (relation.src, relation.dst))


def node_times(store: Store, node_type: str, nodes: Array) -> Array:
    """Nodes without a time have always been there."""
    if "time" not in store.node_info(node_type).columns:
        return np.full(len(nodes), -np.inf)
    return store.array(layout.targets(store.kind[node_type]), "time")[nodes]


def edge_times(store: Store, ends: Iterable[tuple[str, Array]], own: Array | None) -> Array:
    """From the type and nodes of both ends, and the edges' own times if they have any."""
    times = np.maximum(*(node_times(store, kind, nodes) for kind, nodes in ends))
    return times if own is None else np.maximum(times, own)


def seconds(ticks: Array, per_second: int) -> Array:
    # Whole seconds first, so that one moment is the same number in every unit.
    whole, part = np.divmod(ticks, per_second)
    return whole + part / per_second


def given_times(values: Any, where: str, *, dated: bool) -> Array:
    """One time or several, from a config or from Python, of the kind that the graph has."""
    given = np.atleast_1d(values)
    try:
        if given.ndim > 1 or given.dtype.kind == "b" or (given.dtype.kind == "M" and not dated):
            raise ValueError
        times = _given_dates(given) if dated else given.astype(np.float64)
        if np.isnan(times).any():
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        kind = "dates. Write the year first, as in 2024-03-31" if dated else "plain numbers"
        raise InputError(
            f"{where} cannot be {reprlib.repr(values)}. The graph's times are {kind}."
        ) from None
    return times


def _given_dates(given: Array) -> Array:
    if given.dtype.kind != "M":
        moments = (datetime.fromisoformat(str(value)) for value in given)
        in_utc = [m.astimezone(UTC).replace(tzinfo=None) if m.tzinfo else m for m in moments]
        given = np.array(in_utc, "datetime64[us]")
    unit, ticks = ("ns", 10**9) if given.dtype == "datetime64[ns]" else ("us", 10**6)
    found = seconds(given.astype(f"datetime64[{unit}]").astype(np.int64), ticks)
    return np.where(np.isnat(given), np.nan, found)


def show_time(time: float, *, dated: bool) -> str | float | None:
    """As the user would write it; None for never."""
    if not np.isfinite(time):
        return None
    if not dated:
        return time
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time)).isoformat()
