"""Time HAN on DBLP beside DGL's, on one thread, from the Parquet tables to a test score.

    python benchmarks/han.py DBLP_TABLES [--dgl PYTHON] [--seeds 5]

Both have the same metapaths, width, heads, dropout and learning rate, use every far end, and stop
on the validation loss. "DGL's schedule" also has its weight decay and patience. Times are the CPU
seconds of a whole process, imports included. distgraph also builds its store, embeds every author
and writes its results and report. DGL gets a tuned allocator.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from accuracy import train
from runs import TUNED

TARGET_SPEED, TARGET_SCORE = 3, 92.5
SCHEDULES = {
    "no settings": [],
    "DGL's schedule": [
        "train.weight_decay=0.001",
        "train.patience=10",
        "train.epochs=200",
        "task.protocols=false",
    ],
}


def time_ours(tables, overrides, seeds):
    task = {"kind": "node-classification", "self_training": False, "label_propagation": False}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump({"graph": {"tables": tables}, "model": {"name": "han"}, "task": task}, config)
        config.flush()
        train(config.name, ["train.epochs=1"], 0)  # compiles the kernels, once for an installation
        runs = [train(config.name, overrides, seed) for seed in range(seeds)]
    return [statistics.mean(run[name] for run in runs) for name in ("cpu_s", "test.macro_f1")]


def time_dgl(python, tables):
    command = [python, Path(__file__).parent / "peers" / "time_dgl.py", tables, "han"]
    before = sum(os.times()[2:4])
    done = subprocess.run(command, env=os.environ | TUNED, capture_output=True, check=True)
    result = json.loads(done.stdout)
    return sum(os.times()[2:4]) - before, 100 * result["test_macro_f1"], result["cpu_s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables")
    parser.add_argument("--dgl", help="the Python of peers/environment-dgl.yml")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':32} CPU s  Macro-F1 (target {TARGET_SCORE})")
    ours = {}
    for name, overrides in SCHEDULES.items():
        ours[name], score = time_ours(options.tables, overrides, options.seeds)
        print(f"{f'distgraph, {name}':32} {ours[name]:5.1f}  {score:.2f}", flush=True)
    if options.dgl:
        seconds, score, working = time_dgl(options.dgl, options.tables)
        print(f"{'DGL':32} {seconds:5.1f}  {score:.2f}  ({working:.1f} s after its imports)")
        for name, own in ours.items():
            print(f"Times as fast, {name}: {seconds / own:.1f} (target {TARGET_SPEED})")


if __name__ == "__main__":
    main()
