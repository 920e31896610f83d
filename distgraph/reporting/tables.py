"""Results and stores as tables for a terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from distgraph.reporting.scores import flat_scores, score_rows
from distgraph.reporting.standings import (
    Entry,
    best_by_relation,
    relation_rows,
    star_note,
    sweep_rows,
    verdict,
)
from distgraph.store.manifest import Manifest

WIDTH_OF_A_LOG = 200


def print_results(metrics: Mapping[str, Any], output: str) -> None:
    rows = score_rows(metrics)
    every = dict.fromkeys(name for scores in rows.values() for name in scores)
    # The rest would not fit 80 columns.
    names = [name for name in every if not name.startswith(("hits", "f1", "mrr"))]
    cells = (
        [label, *(f"{scores[name]:.4f}" if name in scores else "" for name in names)]
        for label, scores in rows.items()
    )
    scorer = [f"Scorer: {metrics['scorer']}"] if "scorer" in metrics else []
    by_relation = _by_relation(relation_rows(Entry("", flat_scores(metrics), {})))
    print_items(*by_relation, make_table(["", *names], cells), *scorer, f"Results are in {output}")


def print_sweep(summary: Mapping[str, Any]) -> None:
    metrics = (name.replace(".", "\n", 1) for name in summary["metrics"])
    print_items(
        *_by_relation(best_by_relation(summary)),
        make_table(["", *metrics, "runs", "CPU s"], (cells for _, cells in sweep_rows(summary))),
        *star_note(summary),
        *summary["notes"],
        *verdict(summary),
        f"Results are in {summary['output']}",
    )


def _by_relation(rows: list[list[str]]) -> list[Table]:
    return [make_table(rows[0], rows[1:])] if rows else []


def describe_store(manifest: Manifest) -> dict[str, Any]:
    return {
        "nodes": {info.name: info.count for info in manifest.nodes},
        "edges": {str(info.relation): info.count for info in manifest.relations},
        "features": {info.name: info.features.width for info in manifest.nodes if info.features},
        "held_out": {str(i.relation): i.held_out for i in manifest.relations if i.held_out},
        "shards": manifest.shards,
        "edge_cut": manifest.edge_cut,
        "shard_edges": manifest.shard_edges,
        "bytes": sum(file.size for file in manifest.files.values()),
        "format": manifest.format,
        "fingerprint": manifest.fingerprint,
        "notes": manifest.notes,
    }


def print_store(manifest: Manifest) -> None:
    facts = describe_store(manifest)

    def counts(kind: str, extra: str) -> Table:
        rows = ([k, f"{n:,}", f"{facts[extra].get(k, 0):,}"] for k, n in facts[kind].items())
        return make_table([kind, "count", extra.replace("_", " ")], rows)

    print_items(
        counts("nodes", "features"),
        counts("edges", "held_out"),
        f"Shards: {manifest.shards}. Edges cut: {manifest.edge_cut:.1%}. "
        f"Size: {facts['bytes'] / 2**20:,.1f} MiB.",
        *manifest.notes,
    )


def print_plan(plan: Mapping[str, Any]) -> None:
    def size(count: int) -> str:
        return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"

    counts = ([name, f"{count:,}"] for name, count in (plan["nodes"] | plan["edges"]).items())
    rows = [
        [f"{kind}: {name}", size(n)]
        for kind in ("disk", "memory")
        for name, n in plan[kind].items()
    ]
    for name, amount in (plan["traffic"] or {}).items():
        shown = size(amount) if name.endswith("_bytes") else f"{amount:,}"
        rows.append([f"a step: {name.replace('_', ' ')}", shown])
    notes = [f"Metapaths: {', '.join(plan['metapaths'])}"] if plan["metapaths"] else []
    notes.append(
        "Memory and traffic are for workers that reach every shard over the network."
        if plan["traffic"]
        else "Only a sample of the tables was checked. Run `distgraph build` and plan again to "
        "check every id, and to add traffic and the memory of a batch."
    )
    print_items(make_table(["graph", "count"], counts), make_table(["estimate", ""], rows), *notes)


def print_rows(header: list[str], rows: Iterable[list[str]], *notes: str) -> None:
    print_items(make_table(list(map(_printable, header)), rows), *notes)


def make_table(header: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table()
    for column, name in enumerate(header):
        table.add_column(name, justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    return table


def print_items(*items: Table | str) -> None:
    # Without markup, brackets in the user's names stay text.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH_OF_A_LOG
    for item in items:
        if isinstance(item, str):
            console.print(_printable(item), soft_wrap=True)
        else:
            console.print(item)


def _printable(text: str) -> str:
    """A name could hold a terminal's control sequences."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
