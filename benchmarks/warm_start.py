"""Steps that a warm start needs to reach a cold run's score, after the graph has changed.

    python benchmarks/warm_start.py CONFIG [KEY=VALUE ...] [--seeds 3] [--metric plain_auc]

The config's tables, which must be Parquet files, are divided by hashes. Yesterday and today each
lack their own 2.5% of the nodes and 2.5% of the remaining edges, so that 5% or more differ.
"""

import argparse
import statistics
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import distgraph
from distgraph.config import load_config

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
    parser.add_argument("--metric", default="loss", help="The validation figure to compare.")
    options, shares = parser.parse_intermixed_args(), []
    sign = -1 if options.metric == "loss" else 1
    with tempfile.TemporaryDirectory() as scratch:
        for day in (0, 1):
            tables = load_config(options.config, options.overrides).graph.tables
            write_day(tables, Path(scratch, f"tables{day}"), day)

        def train(name, day, *more):
            given = [f"graph.tables={scratch}/tables{day}", f"output={scratch}/{name}", *more]
            given += ["monitoring.report=false", *options.overrides]
            metrics = distgraph.train(options.config, *given, progress=False)
            return [sign * epoch["valid"][options.metric] for epoch in metrics["history"]], metrics

        for seed in range(options.seeds):
            seeded = f"train.seed={seed}"
            train(f"yesterday{seed}", 0, seeded)
            cold, cold_metrics = train(f"cold{seed}", 1, seeded)
            goal, needed = max(cold), np.argmax(cold) + 1
            warm, warm_metrics = train(
                f"warm{seed}", 1, seeded, f"train.warm_start={scratch}/yesterday{seed}"
            )
            reached = next((n for n, value in enumerate(warm, 1) if value >= goal), np.inf)
            shares.append(reached / needed)
            tests = [next(iter(m["test"].items())) for m in (cold_metrics, warm_metrics)]
            print(
                f"seed {seed}: {options.metric} {sign * goal:.4f} after {needed} epochs cold and "
                f"{reached} warm, whose best is {sign * max(warm):.4f}; test {tests}",
                flush=True,
            )
    print(f"A warm start takes {statistics.mean(shares):.2f} of the steps.")


if __name__ == "__main__":
    main()
