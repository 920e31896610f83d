"""Opens every table, which checks its files' names and columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from distgraph.building.sifting import Share, Sieve, sift
from distgraph.errors import InputError, suggestion
from distgraph.ingest.discovery import EACH, Inputs, both_error
from distgraph.ingest.limits import check_relation_count
from distgraph.ingest.nodes import NodeSource, node_sources
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation

Divide = Callable[[Table, Sieve], dict[str, Table]]
Sample = float | Mapping[str, float]


@dataclass(frozen=True)
class Tables:
    nodes: list[NodeSource]
    edges: dict[Relation, Table]


def dividing(share: Share, notes: list[str]) -> Divide:
    """With `crew.map` in a build, and `sifting.in_this_process` elsewhere."""
    return lambda table, sieve: (
        {sieve.name: table} if sieve.passes_all else sift(share, notes, table, sieve).tables
    )


def open_tables(
    inputs: Inputs, batch_values: int, notes: list[str], divide: Divide, sample: Sample = 1.0
) -> Tables:
    shares = _shares(inputs, sample, notes)

    def sampled(**types: str) -> dict[str, float]:
        return {column: shares[name] for column, name in types.items() if name in shares}

    # Opening is quick, so every file's columns are checked before any is read.
    whole = {
        relation: Table(files, ["src", "dst", *["relation"] * files.has_relations], batch_values)
        for relation, files in inputs.edges.items()
    }
    nodes = {name: Table(files, ("id",), batch_values) for name, files in inputs.nodes.items()}
    for name, table in nodes.items():
        nodes[name] = divide(table, Sieve(name, False, sampled(id=name)))[name]
        if table.parts and not nodes[name].parts:
            raise InputError(
                f"graph.sample keeps no {name} node. Raise it, or sample only the large types, "
                "as in `sample: {user: 0.01}`."
            )
    edges: dict[Relation, Table] = {}
    for relation, table in whole.items():
        ends = sampled(src=relation.src, dst=relation.dst)
        sieve = Sieve(relation.name, inputs.edges[relation].has_relations, ends)
        listed = {r.name for r, other in whole.items() if other.place == table.place}
        for name, rows in divide(table, sieve).items():
            if relation.name == EACH and name in listed:
                continue  # it has an entry of its own, perhaps between other types
            if (earlier := edges.setdefault(replace(relation, name=name), rows)) is not rows:
                raise both_error(earlier.place, rows.place, name)
        check_relation_count(len(edges), inputs.folder)
    edges = dict(sorted(edges.items()))
    return Tables(node_sources(nodes, edges, notes), edges)


def _shares(inputs: Inputs, sample: Sample, notes: list[str]) -> dict[str, float]:
    types = sorted({*inputs.nodes, *(name for r in inputs.edges for name in (r.src, r.dst))})
    shares = sample if isinstance(sample, Mapping) else dict.fromkeys(types, sample)
    for name in shares:
        if name not in types:
            hint = suggestion(name, types)
            raise InputError(f"Config key graph.sample: there is no node type {name!r}. {hint}")
    shares = {name: share for name, share in shares.items() if share < 1}
    if shares:
        kept = ", ".join(f"{share * 100:g}% of {name}" for name, share in shares.items())
        notes.append(f"graph.sample keeps only {kept} nodes, and the edges among them.")
    return shares
