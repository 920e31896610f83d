"""Time DeepWalk beside gensim, or metapath2vec beside PyG, on one thread and the same workload.

    python benchmarks/skip_gram.py deepwalk AMAZON_TABLES [--peer PYTHON] [--width 128]
    python benchmarks/skip_gram.py metapath2vec GENERATED_TABLES [--peer PYTHON]

The generated tables come from peers/make_graph.py. peers/environment-pyg.yml has both peers.
A peer gets a tuned allocator, each of its routes, and its CPU time. `distgraph train` runs as
shipped, and is timed by the wall clock of its history, which includes drawing the walks. The
first epoch is left out of that, because it compiles kernels and first touches the tables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import TUNED

TARGETS = {"deepwalk": 2, "metapath2vec": 10}
WALKS, STEPS, WINDOW, NEGATIVES = 5, 40, 5, 5


def train(folder, config):
    config |= {"monitoring": {"enabled": False}, "output": str(folder / "run")}
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "distgraph", "train", folder / "config.yaml"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, capture_output=True, check=True)
    return json.loads((folder / "run" / "metrics.json").read_text())


def rate(epochs):
    return sum(epoch["examples"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)


def run_peer(python, script, *arguments):
    command = [python, Path(__file__).parent / "peers" / script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | TUNED, capture_output=True, check=True)
    result = json.loads(done.stdout)
    return result["units_per_cpu_s"], result.get("auc")


def deepwalk(options, folder):
    """Both train on as many walks over all relations, and are judged on the same test pairs."""
    shape = {"walk_steps": STEPS, "window": WINDOW, "negatives": NEGATIVES}
    config = {
        "graph": {"tables": options.tables, "undirected": True},
        "model": {"name": "deepwalk", "width": options.width, **shape},
        "task": {"kind": "skip-gram", "keep_echoes": True, "ranked_nodes": 0},
        "train": {"epochs": WALKS},
    }
    metrics = train(folder, config)
    yield "distgraph", rate(metrics["history"][1:]), metrics["test"]["auc"]
    given = [f"--width={options.width}", f"--walks={WALKS}", f"--steps={STEPS}"]
    given += [f"--window={WINDOW}", f"--negatives={NEGATIVES}"]
    for route, exponent in [("corpus_file", 0), ("corpus_file", 0.75), ("corpus_iterable", 0)]:
        if options.peer:
            arguments = options.tables, route, *given, f"--exponent={exponent}"
            name = f"gensim {route}, negatives by count^{exponent}"
            yield name, *run_peer(options.peer, "time_gensim.py", *arguments)


def metapath2vec(options, folder):
    """The workload of time_pyg.py."""
    shape = {"walk_steps": 64, "window": 5, "negatives": 5}
    config = {
        "graph": {"tables": options.tables},
        "model": {"name": "metapath2vec", "width": 128, "metapaths": ["paper-author-paper"]},
        "task": {"kind": "skip-gram", "valid_fraction": 0, "test_fraction": 0, **shape},
        "train": {"epochs": 3, "batch_size": 128, "steps_per_epoch": 100},
    }
    yield "distgraph", rate(train(folder, config)["history"][1:]), None
    if options.peer:
        yield "PyG", *run_peer(options.peer, "time_pyg.py", options.tables, "metapath2vec")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=TARGETS)
    parser.add_argument("tables")
    parser.add_argument("--peer")
    parser.add_argument("--width", type=int, default=128, help="for deepwalk")
    options = parser.parse_args()
    job, rates = {"deepwalk": deepwalk, "metapath2vec": metapath2vec}[options.job], []
    print(f"{'':48}{'M pairs/s':>10}{'Test AUC':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, pairs, auc in job(options, Path(folder)):
            rates.append(pairs)
            print(f"{name:48}{pairs / 1e6:10.2f}{f'{100 * auc:10.2f}' if auc else ''}", flush=True)
    if options.peer:
        name = f"times the fastest (target {TARGETS[options.job]})"
        print(f"{name:48}{rates[0] / max(rates[1:]):10.1f}")


if __name__ == "__main__":
    main()
