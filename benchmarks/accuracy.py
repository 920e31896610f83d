"""Run `distgraph train` over several seeds, and print mean scores and CPU time.

    python benchmarks/accuracy.py CONFIG [KEY=VALUE ...] [--seeds 10]

Each run is a new process on one thread and builds its own store, so the time includes start-up,
the build, evaluation and export.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def train(config, overrides, seed):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "distgraph", "train", config, *overrides]
        command += [f"train.seed={seed}", f"output={output}"]
        before, environment = spent(), os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        metrics = json.loads(Path(output, "metrics.json").read_text())
    history = metrics.pop("history")
    speed = sum(epoch["examples"] for epoch in history) / sum(epoch["seconds"] for epoch in history)
    return dict(flatten(metrics)) | {"examples_per_s": speed, "cpu_s": spent() - before}


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            yield f"{prefix}{key}", 100 * value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    runs = [train(options.config, options.overrides, seed) for seed in range(options.seeds)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:48} {statistics.mean(values):12.2f} ± {statistics.pstdev(values):.2f}")


if __name__ == "__main__":
    main()
