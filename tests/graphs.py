"""Small generated graphs, and ways to train on them and read the results."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from table_files import write_tables

import distgraph

MODELS = ["mv-hetgnn", "han", "r-graphsage", "rahmen"]


def shop_tables(items=120, features=True, seed=0):
    """Items in three classes, with users and shops that mostly keep to one class."""
    random = np.random.default_rng(seed)
    users, shops, item = items // 2, 9, np.arange(items)

    def alike(nodes, count):
        kind = np.where(
            random.random(len(nodes)) < 0.9, nodes % 3, random.integers(3, size=len(nodes))
        )
        return random.integers(count // 3, size=len(nodes)) * 3 + kind

    def names(nodes):
        return [f"item {n}" for n in nodes]

    buyers = random.integers(users, size=4 * items)
    nodes = {
        "id": names(item),
        "label": np.array(["ant", "bee", "cat"])[item % 3],
        "split": random.choice(["train", "valid", "test"], items, p=[0.5, 0.2, 0.3]),
    }
    tables = {
        "nodes/item.parquet": nodes,
        "edges/user__buys__item.parquet": {"src": buyers * 7, "dst": names(alike(buyers, items))},
        "edges/shop__sells__item.parquet": {"src": alike(item, shops), "dst": names(item)},
    }
    if features:
        nodes["features"] = list(0.5 * np.eye(3, 5)[item % 3] + random.normal(size=(items, 5)))
        words = np.eye(40)[random.integers(40, size=(users, 2))].sum(1)  # stored sparse
        tables["nodes/user.parquet"] = {"id": np.arange(users) * 7, "words": list(words)}
    return tables


def config_for(folder, tables=None, model="mv-hetgnn", kind="node-classification"):
    """Write the tables under `folder`, and return a config that trains on them."""
    write_tables(folder / "tables", shop_tables() if tables is None else tables)
    return {
        "graph": {"tables": str(folder / "tables")},
        "model": {"name": model, "width": 16},
        "task": {"kind": kind} | ({"protocols": False} if kind == "node-classification" else {}),
        "monitoring": {"enabled": False},
        "output": str(folder / "out"),
    }


def train(config, *overrides):
    return distgraph.train(config, *overrides, progress=False)


def open_tables(folder, tables, shards=1):
    return distgraph.build(write_tables(folder / "tables", tables), folder / f"s{shards}", shards)


def losses(metrics):
    return [epoch["loss"] for epoch in metrics["history"]]


def metrics_in(output):
    return json.loads(Path(output, "metrics.json").read_text())


def embeddings_in(output, node_type="item"):
    """The ids, ascending, and their vectors."""
    table = pq.read_table(Path(output, "embeddings", node_type)).sort_by("id")
    return table["id"].to_pylist(), np.array(table["embedding"].to_pylist())


def command(*arguments):
    return [sys.executable, "-m", "distgraph", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=600, **options
    )
