"""Embedding new nodes: the choice of their inputs, the gap from resampling, and the cost.

python benchmarks/embed.py inputs|gap|cost [--data data]
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import distgraph
from distgraph.serving.embedding.inputs import Inputs

LINKS = "task.kind=link-prediction", "task.ranked_nodes=0", "task.evaluated_edges=2000"
WALKS = "task.kind=skip-gram", *LINKS[1:], "train.epochs=2"
NODES = "task.kind=node-classification", "task.protocols=false", "task.self_training=false"


def train(tables, scratch, model, *overrides):
    output = tempfile.mkdtemp(dir=scratch)
    config = {"graph": {"tables": tables}, "model": {"name": model}, "output": output}
    distgraph.train(config, "monitoring.enabled=false", *overrides, progress=False)
    return Path(output)


def read(folder):
    return {
        kind: {file.stem: pq.read_table(file) for file in sorted(folder.glob(f"tables/{kind}/*"))}
        for kind in ("nodes", "edges")
    }


def edges(pairs):
    return {"edges": {name: {"src": own[:, 0], "dst": own[:, 1]} for name, own in pairs.items()}}


def divide(folder):
    """Training edges without a tenth of the nodes, and two halves of those nodes' edges."""
    random, pairs = np.random.default_rng(0), {}
    for name, table in read(folder)["edges"].items():
        rows = table.to_pandas()
        rows = rows[rows["split"].astype(str) == "train"] if "split" in rows else rows
        pairs[name] = np.unique(np.sort(rows[["src", "dst"]].to_numpy(np.int64), axis=1), axis=0)
    nodes = np.unique(np.concatenate(list(pairs.values())))
    new = random.choice(nodes, len(nodes) // 10, replace=False)
    old = {name: own[~np.isin(own, new).any(1)] for name, own in pairs.items()}
    known, shown, asked = np.unique(np.concatenate(list(old.values()))), {}, {}
    for name, own in pairs.items():
        both = np.concatenate([own, own[:, ::-1]])
        both = both[np.isin(both[:, 0], new) & np.isin(both[:, 1], known)]
        # By pair, so that no other relation gives an answer away.
        half = (both @ [2654435761, 40503] >> 7) % 2 == 0
        shown[name], asked[name] = both[half], both[~half]
    seen = np.concatenate([own[:, 0] for own in shown.values()])
    return old, shown, {name: own[np.isin(own[:, 0], seen)] for name, own in asked.items()}, known


def auc(run, shown, asked, known):
    found, random, scores = run.embed(edges(shown)), np.random.default_rng(1), []
    for number, (name, pairs) in enumerate(asked.items()):
        kind = name.split("__")[0]
        old, new = (
            vectors[:, number] if vectors.ndim == 3 else vectors
            for vectors in (run.embeddings(kind, known), found.vectors(kind, pairs[:, 0]))
        )
        old, new = (v / np.linalg.norm(v, axis=1, keepdims=True).clip(1e-12) for v in (old, new))
        ends = np.searchsorted(known, pairs[:, 1]), random.integers(len(old), size=len(pairs))
        cosines = np.concatenate([(new * old[end]).sum(1) for end in ends])
        scores.append(roc_auc_score(np.arange(len(cosines)) < len(pairs), cosines))
    return 100 * np.mean(scores)


def inputs(data, scratch):
    for name in ("amazon", "tissue-ppi"):
        old, *test = divide(data / name)
        for model in (
            ("r-graphsage", *LINKS, "train.epochs=3"),
            ("r-graphsage", *LINKS, "train.epochs=3", "model.inputs=structural"),
            ("rahmen", *LINKS, "train.epochs=3"),
            ("gatne", *WALKS),
            ("deepwalk", *WALKS),
        ):
            run = distgraph.load(train(edges(old), scratch, *model, "graph.undirected=true"))
            with patch.object(Inputs, "_fold_in"):
                zeros = auc(run, *test)
            print(name, model[0], model[-1], f"zeros {zeros:.1f}, mean {auc(run, *test):.1f}")


def gap(data, scratch):
    """One more node without edges, whose id is the lowest, shifts every index."""
    plain = "task.label_propagation=false"
    for name, kind, *model in (
        ("imdb", "movie", "mv-hetgnn", plain),
        ("imdb", "movie", "han", plain, "train.fanout=10"),
        ("imdb", "movie", "magnn", plain),
        ("dblp", "author", "r-graphsage"),
    ):
        tables = read(data / name)
        output, nodes = train(tables, scratch, *model, *NODES, "train.epochs=15"), tables["nodes"]
        ids, run = nodes[kind]["id"], distgraph.load(output)
        lowest = nodes[kind][:1].set_column(0, "id", pa.array([-1]).cast(ids.type))
        nodes[kind] = pa.concat_tables([nodes[kind], lowest])
        found, before = run.embed(tables, whole=True), run.embeddings(kind, ids)
        moves = np.linalg.norm(found.vectors(kind, ids) - before, axis=1)
        moves /= np.linalg.norm(before, axis=1)
        then = pq.read_table(output / "predictions" / kind).sort_by("id")["prediction"]
        changed = np.mean(then.to_numpy() != found.predictions[kind]["prediction"].to_numpy()[1:])
        print(
            name, *model, f"mean {moves.mean():.1%}, most {moves.max():.0%}, labels {changed:.1%}"
        )


def cost(_data, scratch):
    random = np.random.default_rng(0)
    for count in (100_000, 1_000_000):
        graph = edges({"n__a__n": random.integers(count, size=(5 * count, 2))})
        short = "train.epochs=1", "train.steps_per_epoch=1", "train.batch_size=256"
        task = *LINKS, "task.pair_features=false", f"task.valid_fraction={200 / count}"
        output = train(graph, scratch, "r-graphsage", "graph.undirected=true", *task, *short)
        for size in (1, 1, 100):  # the first loads the kernels
            src = np.repeat(count + np.arange(size), 10)
            new = edges({"n__a__n": np.stack([src, random.integers(count, size=len(src))], axis=1)})
            started = time.process_time()
            distgraph.load(output).embed(new)
            print(f"{count:,} nodes, {size} new: {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    measures = {"inputs": inputs, "gap": gap, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, default=Path("data"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[arguments.measure](arguments.data, folder)
