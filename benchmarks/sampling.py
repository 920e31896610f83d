"""Time `graph.sample` and `graph.walk` beside every route of DGL and PyG, on the same workload.

    python benchmarks/sampling.py TABLES [--dgl PYTHON] [--pyg PYTHON] [--job sample|walk]

TABLES come from peers/make_graph.py, and each PYTHON from an environment file in peers/.
The peers get a tuned allocator; distgraph runs as shipped.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import distgraph

TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184", "OMP_NUM_THREADS": "1"}
ROUTES = {
    "sample": {
        "dgl": ["to_block32", "to_block", "fused", "graphbolt"],
        "pyg": ["hetero", "bipartite"],
    },
    "walk": {"dgl": ["random_walk"], "pyg": ["metapath2vec", "bipartite"]},
}
TARGETS = {"sample": 5, "walk": 8}
PAP = "paper-author-paper"
WARM_UP = 3


def rate(step, papers, size, batches):
    """Millions of units a wall second, on the seeds that peers/timing.py draws."""
    random = np.random.default_rng(0)
    seeds = [random.choice(papers, size, replace=False) for _ in range(WARM_UP + batches)]
    for batch in seeds[:WARM_UP]:
        step(batch)
    started = time.perf_counter()
    return sum(map(step, seeds[WARM_UP:])) / (time.perf_counter() - started) / 1e6


def time_ours(graph, job):
    papers = graph.nodes["paper"]
    if job == "walk":
        return [rate(lambda s: 64 * (graph.walk(s, PAP, 64)[:, -1] >= 0).sum(), papers, 8192, 50)]
    return [
        rate(lambda s: graph.sample(s, PAP, [10, 10]).num_edges, papers, 1024, 100),
        rate(
            lambda s: graph.sample(s, f"{PAP}-author-paper", [10, 10, 5, 5]).num_edges,
            papers,
            1024,
            100,
        ),
    ]


def time_peer(python, peer, tables, job, route):
    script = Path(__file__).parent / "peers" / f"time_{peer}.py"
    command = [python, script, tables, job, "--route", route]
    done = subprocess.run(command, env=os.environ | TUNED, capture_output=True, check=True)
    result = json.loads(done.stdout)
    cases = [result["PAP"], result["PAPAP"]] if job == "sample" else [result]
    return [case["units_per_cpu_s"] / 1e6 for case in cases]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables")
    parser.add_argument("--job", choices=ROUTES, default="sample")
    parser.add_argument("--dgl")
    parser.add_argument("--pyg")
    options = parser.parse_args()

    def show(name, values):
        print(f"{name:36}", *(f"{value:8.1f}" for value in values), flush=True)
        return values

    print(
        "Million edges a second: PAP, PAPAP"
        if options.job == "sample"
        else "Million steps a second"
    )
    ours = {}
    for shards in (1, 4):
        with tempfile.TemporaryDirectory() as store:
            graph = distgraph.build(options.tables, store, shards)
            for threads in (1, 2):
                distgraph.set_threads(threads)
                name = f"distgraph, {shards} shards, {threads} threads"
                ours[shards, threads] = show(name, time_ours(graph, options.job))
    peers = [
        show(f"{peer} {route}", time_peer(python, peer, options.tables, options.job, route))
        for peer, routes in ROUTES[options.job].items()
        if (python := getattr(options, peer))
        for route in routes
    ]
    if peers:
        show(
            f"times the fastest (target {TARGETS[options.job]})", ours[1, 1] / np.max(peers, axis=0)
        )


if __name__ == "__main__":
    main()
