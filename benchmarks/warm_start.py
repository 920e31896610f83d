"""Steps that a warm start needs to reach a cold run's score, after the graph has changed.

    python benchmarks/warm_start.py CONFIG [KEY=VALUE ...] [--seeds 3]

The config's tables, which must be Parquet files, are divided by hashes. Yesterday and today each
lack their own 2.5% of the nodes and 2.5% of the remaining edges, so that 5% or more differ.
"""

import argparse
import statistics
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import distgraph
from distgraph.config import load_config
from distgraph.reporting.standings import merit

SHARE = 0.025


def write_day(tables, folder, day):
    def present(*names):
        chance = np.array([zlib.crc32(str(name).encode()) for name in zip(*names, strict=True)])
        chance = chance * 0.6180339887 % 1
        return (chance < day * SHARE) | (chance >= (day + 1) * SHARE)

    def nodes(kind, ids):
        return present([kind] * len(ids), ids)

    for file in Path(tables).glob("*/*.parquet"):
        table = pq.read_table(file)
        if file.parent.name == "nodes":
            kept = nodes(file.stem, table["id"].to_pylist())
        else:
            (start, _, end), ends = file.stem.split("__"), table.select(["src", "dst"]).to_pydict()
            kept = nodes(start, ends["src"]) & nodes(end, ends["dst"]) & present(*ends.values())
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        pq.write_table(table.filter(kept), folder / file.parent.name / file.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    options, shares = parser.parse_intermixed_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for day in (0, 1):
            tables = load_config(options.config, options.overrides).graph.tables
            write_day(tables, Path(scratch, f"tables{day}"), day)

        def train(name, day, *more):
            given = [f"graph.tables={scratch}/tables{day}", f"output={scratch}/{name}", *more]
            given += ["monitoring.report=false", *options.overrides]
            return distgraph.train(options.config, *given, progress=False)

        for seed in range(options.seeds):
            seeded, start = f"train.seed={seed}", f"train.warm_start={scratch}/yesterday{seed}"
            train(f"yesterday{seed}", 0, seeded)
            cold, warm = train(f"cold{seed}", 1, seeded), train(f"warm{seed}", 1, seeded, start)
            needed = cold["best_epoch"]
            for name, goal in cold["history"][needed - 1]["valid"].items():
                good = (e for e in warm["history"] if merit(name, e["valid"][name] - goal) >= 0)
                shares[name].append(next(good, {"epoch": np.inf})["epoch"] / needed)
            name = next(iter(cold["test"]))
            tests = f"test {name} {cold['test'][name]:.4f} cold, {warm['test'][name]:.4f} warm"
            print(f"seed {seed}: the cold run keeps epoch {needed}; {tests}", flush=True)
    print("Share of those steps after which the warm run's validation figure is as good:")
    for name, values in shares.items():
        print(f"  {name}: mean {statistics.mean(values):.2f}, by seed {np.round(values, 2)}")


if __name__ == "__main__":
    main()
