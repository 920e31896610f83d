"""Time `graph.sample` and `graph.walk` by threads and shards: python benchmarks/sampling.py TABLES

TABLES come from peers/make_graph.py. compare.py times the same workload beside the peers.
"""

import sys
import tempfile
import time

import numpy as np

import distgraph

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


def time_all(graph):
    """PAP edges, PAPAP edges and walk steps."""
    papers, twice = graph.nodes["paper"], f"{PAP}-author-paper"
    return [
        rate(lambda s: graph.sample(s, PAP, [10, 10]).num_edges, papers, 1024, 100),
        rate(lambda s: graph.sample(s, twice, [10, 10, 5, 5]).num_edges, papers, 1024, 100),
        rate(lambda s: 64 * (graph.walk(s, PAP, 64)[:, -1] >= 0).sum(), papers, 8192, 50),
    ]


def main():
    print("Millions a second: PAP edges, PAPAP edges, walk steps")
    for shards in (1, 4):
        with tempfile.TemporaryDirectory() as store:
            graph = distgraph.build(sys.argv[1], store, shards)
            for threads in (1, 2):
                distgraph.set_threads(threads)
                rates = (f"{value:8.1f}" for value in time_all(graph))
                print(f"{shards} shards, {threads} threads", *rates, flush=True)


if __name__ == "__main__":
    main()
