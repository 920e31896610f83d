"""Time a build: python benchmarks/build.py TABLES [--shards N] [--memory 2GiB] [--store DIR]."""

import argparse
import resource
import tempfile
import time

from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--memory")
    parser.add_argument("--store", help="keep the store there")
    options = parser.parse_args()
    start = time.perf_counter()

    def report(stage: str) -> None:
        print(f"{time.process_time():6.2f} s CPU  {time.perf_counter() - start:6.2f} s  {stage}")

    with tempfile.TemporaryDirectory() as temporary:
        store = options.store or temporary
        settings = GraphSettings(tables=options.tables, store=store, memory=options.memory)
        manifest = build_store(settings, options.shards, progress=report).manifest
        report("done")
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(f"kernel time {usage.ru_stime:.2f} s, peak memory {usage.ru_maxrss / 2**20:.2f} GiB")
    print(f"cut {manifest.edge_cut:.4f}, edges by shard {manifest.shard_edges}")
    print(f"fingerprint {manifest.fingerprint}", *manifest.notes, sep="\n")


if __name__ == "__main__":
    main()
