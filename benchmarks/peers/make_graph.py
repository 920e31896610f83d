"""Write a synthetic heterograph shaped like ogbn-mag as Parquet tables.

    python make_graph.py OUT --scale 1 --seed 0

Every node belongs to one of 64 planted communities. An edge picks its source, then a target in
the same community, both by heavy-tailed weights; a share of edges goes to a community drawn by
popularity instead, which makes global hubs.
A paper's label is its community, and its features are the community's centre plus noise.
Edge counts are exact, no edge repeats, ids are shuffled, and edges are sorted by (src, dst).
Memory is a few int32 per node plus one chunk of rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NODES = {"paper": 736_389, "author": 1_134_649, "institution": 8_740, "field": 59_965}
# (source, relation, target): edges, source skew, target skew, share that leaves the community
EDGES = {
    ("author", "writes", "paper"): (7_145_660, 2.0, 1.5, 0.10),
    ("paper", "cites", "paper"): (5_416_271, 1.5, 2.5, 0.15),
    ("paper", "has_topic", "field"): (7_505_078, 1.0, 4.0, 0.30),
    ("author", "affiliated_with", "institution"): (1_043_998, 1.0, 3.0, 0.20),
}
COMMUNITIES = 64
FEATURES = 128
SIGNAL = 0.15  # standard deviation of the community centres; the noise has 1
SPLITS = {"train": 0.855, "valid": 0.088, "test": 0.057}
NODE_CHUNK = 1 << 16
EDGE_CHUNK = 1 << 20

# Before shuffling, a node is a slot: rank * COMMUNITIES + community. Low ranks are the hubs.


def draw_slots(rng, count, community, skew):
    """One slot below `count` per entry of `community`; P(rank) falls as rank ** (1 / skew - 1)."""
    size = (count - community + COMMUNITIES - 1) // COMMUNITIES
    rank = (size * rng.random(len(community)) ** skew).astype(np.int64)
    return rank * COMMUNITIES + community


def node_chunks(rng, kind, slot_of):
    centres = SIGNAL * rng.standard_normal((COMMUNITIES, FEATURES), dtype=np.float32)
    for start in range(0, len(slot_of), NODE_CHUNK):
        label = slot_of[start : start + NODE_CHUNK].astype(np.int64) % COMMUNITIES
        rows = len(label)
        columns = {"id": np.arange(start, start + rows)}
        if kind == "paper":
            x = centres[label] + rng.standard_normal((rows, FEATURES), dtype=np.float32)
            offsets = np.arange(rows + 1, dtype=np.int32) * FEATURES
            columns["label"] = label
            columns["split"] = rng.choice(list(SPLITS), rows, p=list(SPLITS.values()))
            columns["features"] = pa.ListArray.from_arrays(offsets, x.ravel())
        yield pa.table(columns)


def edge_chunks(rng, src_slot_of, dst_id_of, same_type, total, src_skew, dst_skew, mixing):
    """Each chunk owns a range of source ids, so removing repeats within it is enough."""
    n_src, n_dst = len(src_slot_of), len(dst_id_of)
    parts = -(-total // EDGE_CHUNK)
    for part in range(parts):
        first, last = n_src * part // parts, n_src * (part + 1) // parts
        wanted = total * (part + 1) // parts - total * part // parts
        rank, home = np.divmod(src_slot_of[first:last].astype(np.int64), COMMUNITIES)
        weight = (rank + 1) ** (1 / src_skew) - rank ** (1 / src_skew)
        keys = np.empty(0, np.int64)
        while len(keys) < wanted:
            draws = wanted - len(keys) + wanted // 10 + 1
            local = np.repeat(
                np.arange(last - first), rng.multinomial(draws, weight / weight.sum())
            )
            popular = (COMMUNITIES * rng.random(draws) ** dst_skew).astype(np.int64)
            community = np.where(rng.random(draws) < mixing, popular, home[local])
            src, dst = first + local, dst_id_of[draw_slots(rng, n_dst, community, dst_skew)]
            new = (src * n_dst + dst)[src != dst] if same_type else src * n_dst + dst
            keys = np.sort(np.concatenate([keys, new]))
            keys = keys[np.diff(keys, prepend=-1) > 0]
        keys = np.delete(keys, rng.choice(len(keys), len(keys) - wanted, replace=False))
        yield pa.table({"src": keys // n_dst, "dst": keys % n_dst})


def write(path, chunks):
    path.parent.mkdir(parents=True, exist_ok=True)
    first = next(chunks)
    with pq.ParquetWriter(path, first.schema, use_dictionary=["split"]) as writer:
        writer.write_table(first)
        for chunk in chunks:
            writer.write_table(chunk)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not 0.01 <= args.scale <= 1000:
        parser.error("--scale must be between 0.01 and 1000")
    rng = np.random.default_rng(args.seed)
    slot_of = {}
    for kind, count in NODES.items():
        slot_of[kind] = np.arange(round(count * args.scale), dtype=np.int32)
        rng.shuffle(slot_of[kind])
        write(args.out / "nodes" / f"{kind}.parquet", node_chunks(rng, kind, slot_of[kind]))
    for (src, relation, dst), (count, *shape) in EDGES.items():
        id_of = np.empty_like(slot_of[dst])
        id_of[slot_of[dst]] = np.arange(len(id_of), dtype=np.int32)
        chunks = edge_chunks(
            rng, slot_of[src], id_of, src == dst, round(count * args.scale), *shape
        )
        write(args.out / "edges" / f"{src}__{relation}__{dst}.parquet", chunks)


if __name__ == "__main__":
    main()
