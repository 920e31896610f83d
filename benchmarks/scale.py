"""Make large inputs for benchmarks/build.py, and sample and walk the stores built from them.

python benchmarks/scale.py generate TABLES --edges 1080000000
python benchmarks/scale.py text-ids TABLES TEXT_TABLES
python benchmarks/scale.py read STORE
"""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import distgraph

COMMUNITIES = 64
CHUNK = 1 << 21
EDGES_FOR_A_USER, USERS_FOR_AN_ITEM = 50, 4


def generate(tables: Path, edges: int) -> None:
    """One relation without features, sorted by user. A tenth of the edges leave a community."""
    users = edges // EDGES_FOR_A_USER // COMMUNITIES * COMMUNITIES
    ranks = users // USERS_FOR_AN_ITEM // COMMUNITIES
    random = np.random.default_rng(0)
    item_id = random.permutation(ranks * COMMUNITIES).astype(np.int32)

    def chunks() -> Iterator[pa.Table]:
        for start in range(0, edges, CHUNK):
            rows = min(CHUNK, edges - start)
            first, last = users * start // edges, users * (start + rows) // edges
            src = np.sort(random.integers(first, max(last, first + 1), rows, np.int32))
            community = src % COMMUNITIES
            community[::10] = random.integers(0, COMMUNITIES, len(community[::10]))
            rank = (ranks * random.random(rows) ** 2).astype(np.int32)
            yield pa.table({"src": src, "dst": item_id[rank * COMMUNITIES + community]})

    packed = dict.fromkeys(("src", "dst"), "DELTA_BINARY_PACKED")
    write(tables / "edges/user__buys__item.parquet", chunks(), packed)
    for name, count in (("user", users), ("item", len(item_id))):
        write(tables / f"nodes/{name}.parquet", [pa.table({"id": np.arange(count)})])


def text_ids(tables: Path, target: Path) -> None:
    """Copy Parquet tables, with ids like `author-1234567`."""
    for path in sorted(tables.glob("*/*.parquet")):
        words = path.stem.split("__")
        types = {"id": words[0]} if len(words) == 1 else {"src": words[0], "dst": words[2]}
        file = pq.ParquetFile(path)
        groups = map(file.read_row_group, range(file.num_row_groups))
        write(target / path.relative_to(tables), (with_text_ids(group, types) for group in groups))


def with_text_ids(table: pa.Table, types: dict[str, str]) -> pa.Table:
    for name, node_type in types.items():
        text = pc.binary_join_element_wise(node_type, table[name].cast(pa.string()), "-")
        table = table.set_column(table.column_names.index(name), name, text)
    return table


def write(path: Path, chunks: Iterable[pa.Table], encodings: dict[str, str] | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = None
    for chunk in chunks:
        writer = writer or pq.ParquetWriter(
            path, chunk.schema, use_dictionary=["split"], column_encoding=encodings
        )
        writer.write_table(chunk)
    assert writer is not None
    writer.close()


def read(store: Path, batches: int) -> None:
    """Sample and walk user-item-user from random users of a generated graph."""
    graph, random = distgraph.open_graph(store), np.random.default_rng(0)
    users = graph.nodes["user"]

    def sample(seeds: np.ndarray) -> int:
        return graph.sample(seeds, "user-item-user", [10, 10]).num_edges

    def walk(seeds: np.ndarray) -> int:
        return int((graph.walk(seeds, "user-item-user", 40)[:, 1:] >= 0).sum())

    def measure(name: str, work: Callable[[np.ndarray], int]) -> None:
        cpu, wall = time.process_time(), time.perf_counter()
        done = sum(work(random.integers(0, users, 1024)) for _ in range(batches))
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        status = Path("/proc/self/status").read_text()
        own, mapped = (int(kib) / 2**20 for kib in re.findall(r"Rss(?:Anon|File):\s+(\d+)", status))
        print(
            f"{done:,} {name}: {done / cpu / 1e6:.1f} M a CPU second, {wall:.1f} s; "
            f"{own:.2f} GiB private, {mapped:.2f} GiB of page cache mapped"
        )

    for _ in range(2):  # the first round also brings the files into the page cache
        measure("sampled edges", sample)
        measure("walk steps", walk)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["generate", "text-ids", "read"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--edges", type=int, default=1_080_000_000)
    parser.add_argument("--batches", type=int, default=200)
    options = parser.parse_args()
    if options.job == "generate":
        generate(options.folders[0], options.edges)
    elif options.job == "text-ids":
        text_ids(*options.folders)
    else:
        read(options.folders[0], options.batches)


if __name__ == "__main__":
    main()
