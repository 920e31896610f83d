"""A config that fits the data, as commented YAML."""

import json
import re
from collections.abc import Iterator, Mapping

import msgspec
import yaml

from distgraph.building.recognition import Layout
from distgraph.ingest.mapping import TableSettings
from distgraph.schema.graph import Relation, Schema
from distgraph.starting.summary import UNUSED, Summary

_LEAST_EDGES_TO_SAMPLE = 5_000_000
_MOST_RELATIONS_FOR_TWO_LAYERS = 4
_LEAKY_OVERLAP = 0.01
_MIRRORED = 0.05
_TIME = re.compile(r"(\w*_)?(ts|timestamp|date|datetime|time)|\w+_at")


def propose(folder: str, output: str, layout: Layout, summary: Summary) -> str:
    schema = Schema(tuple(summary.nodes), tuple(summary.pairs))
    lines = [
        *_graph(folder, layout, summary, schema),
        *(_node_task(summary) if summary.tasks else _link_task(summary, schema)),
        f"output: {_yaml(output)}",
    ]
    return "\n".join(lines) + "\n"


def _graph(folder: str, layout: Layout, summary: Summary, schema: Schema) -> Iterator[str]:
    yield "graph:"
    yield f"  tables: {_yaml(folder)}"
    yield from _tables("nodes", layout.nodes)
    yield from _tables("edges", layout.edges)
    within = [relation for relation in summary.pairs if relation.src == relation.dst]
    if within:
        both_ways = [r for r in within if _is_undirected(r, layout, summary)]
        names = [schema.short_name(relation) for relation in both_ways]
        yield "  # A guess at the relations whose direction means nothing: true for all, or a list."
        yield f"  undirected: {_yaml(both_ways == within or names or False)}"
    if _edge_count(summary) >= _LEAST_EDGES_TO_SAMPLE:
        yield "  # For a quick try on a tenth of the nodes, add: graph.sample=0.1 output=runs/try"


def _tables(kind: str, tables: Mapping[str, TableSettings] | None) -> Iterator[str]:
    if not tables:
        return
    yield f"  {kind}:"
    for name, table in tables.items():
        if "__*__" in name:
            by_column = table.layout == "gatne" or "relation" in (
                *table.columns,
                *(table.names or ()),
            )
            source = "value of the relation column" if by_column else "file, by its name"
            yield f"    # The * stands for one relation for each {source}."
        yield f"    {_yaml(name)}: {_yaml(msgspec.to_builtins(table))}"


def _is_undirected(relation: Relation, layout: Layout, summary: Summary) -> bool:
    """Where only some edges have their reverse, direction counts, in similar relations too."""
    tables = (layout.edges or {}).values()
    if summary.pairs[relation].mirrored > 1 - _MIRRORED or any(t.layout == "gatne" for t in tables):
        return True
    mixed = any(_MIRRORED <= pairs.mirrored <= 1 - _MIRRORED for pairs in summary.pairs.values())
    return not mixed and len(summary.nodes) == 1 and not summary.tasks


def _node_task(summary: Summary) -> Iterator[str]:
    target = max(summary.tasks, key=summary.nodes.__getitem__)
    small = len(summary.nodes) > 1 and _edge_count(summary) < _LEAST_EDGES_TO_SAMPLE
    yield "model:"
    yield f"  name: {'mv-hetgnn' if small else 'r-graphsage'}"
    yield "task:"
    yield "  # Chosen for the `label` column. To predict edges instead, use link-prediction."
    yield f"  kind: {summary.tasks[target]}"
    yield f"  target: {_yaml(target)}"


def _link_task(summary: Summary, schema: Schema) -> Iterator[str]:
    targets = _link_targets(summary)
    multiplex = len(summary.nodes) == 1 and len(summary.pairs) > 1
    yield "model:"
    if multiplex:
        yield "  name: rahmen  # gives a node a vector for each relation, and weighs the relations"
        yield f"  layers: {1 if len(summary.pairs) > _MOST_RELATIONS_FOR_TWO_LAYERS else 2}"
    else:
        yield "  name: r-graphsage"
    yield "task:"
    yield "  kind: link-prediction"
    if len(targets) < len(summary.pairs) or len(summary.nodes) > 1:
        yield "  # The relations to predict. The others inform the model."
        yield f"  target: {_yaml([schema.short_name(relation) for relation in targets])}"
    yield from _protocol(summary, targets)
    yield from _other_uses(summary, targets[0])
    if multiplex:
        yield "train:"
        yield "  epochs: 8"
        yield "  halve_every: 4"


def _link_targets(summary: Summary) -> list[Relation]:
    filled = [relation for relation, pairs in summary.pairs.items() if pairs.edges]
    for column in ("split", "time"):
        if marked := [r for r in filled if column in summary.edge_columns[r]]:
            return marked
    largest = max(filled, key=lambda relation: summary.pairs[relation].edges)
    return [r for r in filled if {r.src, r.dst} == {largest.src, largest.dst}]


def _protocol(summary: Summary, targets: list[Relation]) -> Iterator[str]:
    columns = summary.edge_columns[targets[0]]
    if "split" in columns:
        yield "  # The tables say which edges are held out."
    elif "time" in columns:
        yield "  # The latest edges are held out, so that the future never informs the model."
        return
    else:
        yield "  # 5% of the pairs are held out for validation, and 10% for the test."
    sizes = {r: len(summary.pairs[r].distinct) for r in targets if r in summary.overlaps}
    shared = sum(summary.overlaps[r].shared * n for r, n in sizes.items()) / (
        sum(sizes.values()) or 1
    )
    if shared >= _LEAKY_OVERLAP:
        yield f"  # {shared:.0%} of a relation's pairs are in another one too, where a model could"
        yield "  # look them up. `true` holds a pair out of all relations, so that the score"
        yield "  # is for pairs not known anywhere. `false` is what most papers report."
        yield f"  strict: {_yaml('split' not in columns)}"
    if "split" not in columns:
        yield "  # `true` hides 15% of the nodes from training, and tests on their edges."
        yield "  inductive: false"


def _other_uses(summary: Summary, target: Relation) -> Iterator[str]:
    uses = summary.uses[str(target)]
    times = [name for name, use in uses.items() if use == UNUSED and _TIME.fullmatch(name)]
    if times and "time" not in uses.values():
        yield f"  # To hold out the latest edges, add `time: {times[0]}` to the table's `columns`."
    if "label" in uses.values():
        yield "  # To predict the edges' `label`, use edge-classification or edge-regression."


def _edge_count(summary: Summary) -> int:
    return sum(pairs.edges for pairs in summary.pairs.values())


def _yaml(value: object) -> str:
    """On one line, whatever a name holds."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=float("inf")
    ).strip()[1:-1]
    return json.dumps(value) if "\n" in text else text
