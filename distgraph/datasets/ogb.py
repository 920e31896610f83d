"""ogbn-mag, from the Open Graph Benchmark's mag.zip (Hu et al., NeurIPS 2020)."""

import csv

import numpy as np

from distgraph.arrays import Array
from distgraph.datasets.columns import Tables, edge_table, split_codes, table
from distgraph.datasets.source import Source
from distgraph.schema.graph import Relation, Split
from distgraph.store.buffers import to_numpy

RELATIONS = (
    Relation("author", "affiliated_with", "institution"),
    Relation("author", "writes", "paper"),
    Relation("paper", "cites", "paper"),
    Relation("paper", "has_topic", "field_of_study"),
)


def mag(source: Source) -> Tables:
    counts = next(csv.DictReader(source.read("num-node-dict.csv").decode().splitlines()))
    for name in ("author", "field_of_study", "institution", "paper"):
        count = int(counts[name])
        columns = _paper_columns(source, count) if name == "paper" else {}
        yield f"nodes/{name}", table(id=np.arange(count), **columns)
    for relation in RELATIONS:
        folder = f"{relation.src}___{relation.name}___{relation.dst}"
        yield f"edges/{relation}", edge_table(source.integers(f"{folder}/edge.csv", separator=","))


def _paper_columns(source: Source, count: int) -> dict[str, Array]:
    # The year is left out: it would become a feature, and the split is by year.
    members = {
        split: source.integers(f"time/paper/{split.name.lower()}.csv", separator=",")[:, 0]
        for split in (Split.TRAIN, Split.VALID, Split.TEST)
    }
    types = {f"f{column}": "float32" for column in range(128)}
    features = source.text("paper/node-feat.csv", separator=",", types=types).columns
    return {
        "label": source.integers("paper/node-label.csv", separator=",")[:, 0],
        "split": split_codes(count, members),
        "features": np.stack([to_numpy(column.combine_chunks()) for column in features], axis=1),
    }
