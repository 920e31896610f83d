"""Recognises a folder's layout, prints a summary, and writes a config."""

import re
import shlex
from collections.abc import Iterator

from distgraph.building.recognition import Layout, recognise
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.rows import shorten
from distgraph.reporting.tables import make_table, print_items
from distgraph.schema.graph import Schema
from distgraph.starting.proposal import propose
from distgraph.starting.summary import Summary, summarise
from distgraph.threads import limit_libraries

_SHOWN_COLUMNS, _SHOWN_NOTES = 8, 20


def init(folder: str, config: str, node_type: str) -> None:
    if not re.fullmatch(r"[^\W_]+(_[^\W_]+)*", node_type):
        raise InputError(f"--node-type cannot be {node_type!r}. Give a word, such as protein.")
    target, tables = Place.at(config), Place.at(folder)
    if target.exists():
        raise InputError(f"{target} is already there. Name another file with --config.")
    limit_libraries()
    layout = recognise(tables, node_type)
    settings = GraphSettings(
        tables=folder,
        nodes={**layout.nodes} if layout.nodes else None,
        edges={**layout.edges} if layout.edges else None,
    )
    summary = summarise(settings)
    _print_summary(layout, summary)
    output = f"runs/{tables.name if target.name == 'run.yaml' else target.name.rsplit('.', 1)[0]}"
    with target.open_for_writing(exclusive=True) as file:
        file.write(propose(folder, output, layout, summary).encode())
    print_items(f"Wrote {config}. Read it over, then run: distgraph train {shlex.quote(config)}")


def _print_summary(layout: Layout, summary: Summary) -> None:
    header = ["relation", "nodes", "edges", "duplicates", "self-loops", "both ways"]
    header += ["in others", "most like"] if summary.overlaps else []
    notes = [f"Not read: {shorten(', '.join(layout.unread))}."] if layout.unread else []
    if not all(pairs.complete for pairs in summary.pairs.values()):
        notes.append("With ~, edges are estimated, and the other counts are of the rows read.")
    notes += [*layout.doubts[:_SHOWN_NOTES], *summary.notes[:_SHOWN_NOTES]]
    if len(summary.notes) > _SHOWN_NOTES:
        notes.append(f"A build will show {len(summary.notes) - _SHOWN_NOTES:,} more notes.")
    relation, first = next((r, p.first) for r, p in summary.pairs.items() if p.first)
    print_items(
        f"Found {layout.description}.",
        make_table(["type", "nodes"], ([name, f"{n:,}"] for name, n in summary.nodes.items())),
        make_table(header, (row[: len(header)] for row in _relation_rows(summary))),
        *_column_lines(summary),
        f"The first edge of {relation.name} goes from {shorten(first)}.",
        *notes,
    )


def _relation_rows(summary: Summary) -> Iterator[list[str]]:
    name = Schema(tuple(summary.nodes), tuple(summary.pairs)).short_name
    for relation, pairs in summary.pairs.items():
        within, overlap = relation.src == relation.dst, summary.overlaps.get(relation)
        closest = overlap and overlap.closest
        yield [
            relation.name if len(summary.nodes) == 1 else str(relation),
            f"{pairs.nodes:,}",
            f"{'' if pairs.complete else '~'}{pairs.edges:,}",
            f"{pairs.duplicates:,}",
            f"{pairs.loops:,}" if within else "",
            f"{pairs.mirrored:.0%}" if within else "",
            f"{overlap.shared:.0%}" if overlap else "",
            f"{name(closest)} ({overlap.jaccard:.0%})" if overlap and closest else "",
        ]


def _column_lines(summary: Summary) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for table, uses in summary.uses.items():
        by_use: dict[str, list[str]] = {}
        for column, use in uses.items():
            by_use.setdefault(use, []).append(column)
        parts = (
            use if columns == [use] else f"{use}: {_some(columns)}"
            for use, columns in by_use.items()
        )
        alike.setdefault("; ".join(parts), []).append(table)
    for text, tables in alike.items():
        others = f" and {len(tables) - 1} more" if len(tables) > 1 else ""
        yield f"Columns of {tables[0]}{others}: {text}."


def _some(names: list[str]) -> str:
    more = len(names) - _SHOWN_COLUMNS
    return ", ".join(names[:_SHOWN_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")
