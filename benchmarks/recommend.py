"""Approximate against exact top-10, through `Run.recommend`, on a model trained here.

Items have features around nested topics and a long-tailed popularity, and users buy within two
topics. Times are CPU seconds, so set OMP_NUM_THREADS=1.

    python benchmarks/recommend.py FOLDER [--items 1000000] [KEY=VALUE ...]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import distgraph

WIDTH, GROUPS, ITEMS_PER_TOPIC, ITEMS_PER_USER, PURCHASES = 32, 40, 500, 10, 20
K = 10


def write_tables(folder: Path, items: int) -> None:
    random = np.random.default_rng(0)
    topics, users = items // ITEMS_PER_TOPIC, items // ITEMS_PER_USER
    centres = random.normal(size=(GROUPS, WIDTH))[random.integers(GROUPS, size=topics)]
    centres += 0.8 * random.normal(size=(topics, WIDTH))
    shares = random.lognormal(sigma=0.7, size=topics)
    topic = np.sort(random.choice(topics, items, p=shares / shares.sum()))
    liked = topic[random.integers(items, size=(users, 2))]
    liked[:, 1] = np.where(random.random(users) < 0.5, liked[:, 0], liked[:, 1])
    buyers = np.repeat(np.arange(users), PURCHASES)
    wanted = liked[buyers, (random.random(len(buyers)) < 0.3).astype(int)]
    appeal = np.append(0, np.cumsum(random.lognormal(sigma=1.5, size=items)))
    low, high = (appeal[np.searchsorted(topic, wanted + end)] for end in (0, 1))
    bought = np.searchsorted(appeal, random.uniform(low, high), side="right") - 1
    ids = random.permutation(items)

    def nodes(ids: np.ndarray, means: np.ndarray) -> pa.Table:
        values = means + 0.6 * random.standard_normal(means.shape, np.float32)
        vectors = pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), WIDTH)
        return pa.table({"id": ids, "features": vectors})

    for name, table in {
        "nodes/item": nodes(ids, centres.astype(np.float32)[topic]),
        "nodes/user": nodes(np.arange(users), centres[liked].mean(1)),
        "edges/user__buys__item": pa.table({"src": buyers, "dst": ids[bought]}),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / f"{name}.parquet", use_dictionary=False, compression=None)


def timed(run, users: np.ndarray, approximate: bool) -> tuple[pa.Table, float]:
    started = time.process_time()
    table = run.recommend(users, K, approximate=approximate)
    return table, time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=4096)
    given = parser.parse_intermixed_args()
    tables = given.folder / f"tables-{given.items}"
    output = given.folder / "-".join(["run", str(given.items), *given.overrides])
    if not (output / "manifest.json").exists():
        if not tables.exists():
            write_tables(tables, given.items)
        config = {
            "graph": {"tables": str(tables), "store": f"{tables}-store"},
            "model": {"name": "r-graphsage", "layers": 1},
            "task": {"kind": "link-prediction", "ranked_nodes": 0, "evaluated_edges": 20_000}
            | {"valid_fraction": 0.01, "test_fraction": 0.01},
            "train": {"epochs": 2, "steps_per_epoch": 200, "fanout": 10},
            "monitoring": {"enabled": False, "report": False},
            "output": str(output),
        }
        distgraph.train(config, *given.overrides, progress=False)
    run = distgraph.load(output)
    metrics = run.metrics
    print(f"{given.items:,} items, scorer {metrics['scorer']}, AUC {metrics['test']['auc']:.3f}")
    everyone = np.random.default_rng(1).permutation(given.items // ITEMS_PER_USER)
    users = everyone[: given.queries]
    timed(run, users[:1], approximate=False)  # reads the run, and loads the kernels
    results = {}
    for approximate in (True, False):
        _, setup = timed(run, users[:1], approximate)
        table, seconds = timed(run, users, approximate)
        pairs = set(zip(table["src"].to_pylist(), table["dst"].to_pylist(), strict=True))
        results[approximate] = pairs, setup, seconds / len(users)
        print(
            f"{dict(table.schema.metadata)}: set-up {setup:.2f} s, "
            f"{1e3 * seconds / len(users):.3f} ms a query"
        )
    (found, building, quick), (truth, setup, slow) = results[True], results[False]
    print(f"recall@{K} {len(found & truth) / len(truth):.4f}, speed-up {slow / quick:.1f}x")
    building -= setup
    print(f"index: {building:.2f} s, repaid after {building / (slow - quick):,.0f} queries")


if __name__ == "__main__":
    main()
