"""What time_dgl.py and time_pyg.py share: workloads, table reading, clocks and the result line.

Import it before torch: it limits the maths libraries to one thread unless OMP_NUM_THREADS is set.

By default glibc hands large freed tensors back to the kernel and faults them in again, which can
cost more than the arithmetic. For a peer's best time, run it under

    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184
"""

import os

THREADS = int(os.environ.setdefault("OMP_NUM_THREADS", "1"))
os.environ["MKL_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(THREADS)

import argparse
import contextlib
import copy
import itertools
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.metrics import f1_score

BATCH = 1024
WRITES = ("author", "writes", "paper")
WRITTEN_BY = ("paper", "rev_writes", "author")
FANOUTS = {"PAP": [10, 10], "PAPAP": [10, 10, 5, 5]}
SAMPLE_BATCHES = 100
WALK_STEPS, WALK_BATCH, WALK_BATCHES = 64, 8192, 50  # paper-author-paper-...
HIDDEN, TRAIN_FANOUTS = 64, [10, 10]
WARM_UP = 3
HAN_PATHS = {  # by labelled node type
    "author": [
        "author paper author",
        "author paper term paper author",
        "author paper conference paper author",
    ],
    "movie": ["movie director movie", "movie actor movie"],
}
HAN_HEADS, HAN_DROPOUT, HAN_PATIENCE, HAN_MAX_EPOCHS = 8, 0.6, 10, 200
options = argparse.Namespace()
"""The command line, once `main` has read it."""


def reverse(edge_type):
    src, relation, dst = edge_type
    return dst, f"rev_{relation}", src


def read_counts(tables):
    return {p.stem: pq.read_metadata(p).num_rows for p in sorted(tables.glob("nodes/*.parquet"))}


def read_edges(tables, only=None):
    """{(source type, relation, target type): (src, dst)}, with every reverse relation added."""
    edges = {}
    for path in sorted(tables.glob("edges/*.parquet")):
        edge_type = tuple(path.stem.split("__"))
        if only in (None, edge_type):
            table = pq.read_table(path, columns=["src", "dst"])
            src, dst = (torch.from_numpy(np.require(c.to_numpy(), requirements="W")) for c in table)
            edges[edge_type], edges[reverse(edge_type)] = (src, dst), (dst, src)
    return edges


def read_labelled(tables):
    """The labelled node type, its features, its labels and {split: ids}. Rows are in id order."""
    path = next(p for p in tables.glob("nodes/*.parquet") if "label" in pq.read_schema(p).names)
    table = pq.read_table(path, columns=["label", "split"])
    x, row = None, 0
    for batch in pq.ParquetFile(path).iter_batches(columns=["features"]):
        values = batch[0].flatten().to_numpy().reshape(len(batch), -1)
        x = np.empty((len(table), values.shape[1]), np.float32) if x is None else x
        x[row : row + len(batch)] = values
        row += len(batch)
    split = table["split"].to_numpy()
    ids = {s: torch.from_numpy(np.flatnonzero(split == s)) for s in ("train", "valid", "test")}
    return path.stem, torch.from_numpy(x), torch.tensor(table["label"].to_numpy()), ids


def han_metapaths(target, edge_types):
    between = {(t[0], t[2]): t for t in edge_types}
    paths = [path.split() for path in HAN_PATHS[target]]
    return [[between[pair] for pair in itertools.pairwise(path)] for path in paths]


class Clock:
    def __init__(self):
        self.cpu, self.wall, self.system = (
            time.process_time(),
            time.perf_counter(),
            os.times().system,
        )

    def read(self, units=None, unit=None):
        cpu, wall = time.process_time() - self.cpu, time.perf_counter() - self.wall
        result = {
            "cpu_s": round(cpu, 3),
            "wall_s": round(wall, 3),
            "of_which_system_s": round(os.times().system - self.system, 2),
        }
        if unit:
            result |= {
                "unit": unit,
                "units": units,
                "units_per_cpu_s": round(units / cpu, 2),
                "units_per_wall_s": round(units / wall, 2),
            }
        return result


def seed_batches(count, size, batches):
    """Random batches of distinct ids; the same for every peer."""
    rng = np.random.default_rng(0)
    return [
        torch.from_numpy(rng.choice(count, min(size, count), replace=False))
        for _ in range(batches + WARM_UP)
    ]


def time_steps(step, batches, unit):
    """Time step(batch), which returns the units it did, after a few untimed calls."""
    batches = iter(batches)
    for _ in range(WARM_UP):
        step(next(batches))
    clock = Clock()
    return clock.read(sum(step(batch) for batch in batches), unit)


def time_sampler(sample, papers):
    """Time sample(seeds, fanouts), which returns its edge count, on each metapath and in total."""
    batches = seed_batches(papers, BATCH, SAMPLE_BATCHES)
    cases = {
        name: time_steps(lambda seeds, f=fanouts: sample(seeds, f), batches, "edges")
        for name, fanouts in FANOUTS.items()
    }
    cpu, wall, edges = (sum(c[k] for c in cases.values()) for k in ("cpu_s", "wall_s", "units"))
    return {
        "cpu_s": round(cpu, 3),
        "wall_s": round(wall, 3),
        "unit": "edges",
        "units": edges,
        "units_per_cpu_s": round(edges / cpu),
        "units_per_wall_s": round(edges / wall),
        "batches": SAMPLE_BATCHES,
        **cases,
    }


def embeddings(counts, target):
    tables = {
        t: torch.nn.Embedding(n, HIDDEN, sparse=True) for t, n in counts.items() if t != target
    }
    return torch.nn.ModuleDict(tables)


def sparse_adam(embeddings):
    return torch.optim.SparseAdam(list(embeddings.to(options.device).parameters()), lr=0.01)


def time_training(model, table_optimizer, forward, batches):
    """Time sampling, fetching, both passes and updates. forward gives logits, labels, a penalty."""
    optimizers = [torch.optim.Adam(model.to(options.device).parameters(), lr=0.01), table_optimizer]
    losses = []

    def step(batch):
        logits, labels, penalty = forward(batch)
        loss = torch.nn.functional.cross_entropy(logits, labels) + penalty
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(round(loss.item(), 3))
        return len(labels)

    result = time_steps(step, itertools.islice(batches, options.steps + WARM_UP), "seeds")
    return result | {"first_loss": losses[0], "last_loss": losses[-1]}


def fit_han(model, inputs, labels, ids, clock):
    """Train model(*inputs[split]) until the validation loss stops falling, then score the best."""
    built = clock.read()["cpu_s"]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=0.001)
    best, best_epoch, best_state = float("inf"), 0, None

    def loss(split):
        return torch.nn.functional.cross_entropy(model(*inputs[split]), labels[ids[split]])

    for epoch in range(1, HAN_MAX_EPOCHS + 1):
        model.train()
        optimizer.zero_grad()
        loss("train").backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            valid = loss("valid").item()
        if valid < best:
            best, best_epoch, best_state = valid, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= HAN_PATIENCE:
            break
    result = clock.read(epoch, "epochs")
    model.load_state_dict(best_state)
    with torch.no_grad():
        predicted = model(*inputs["test"]).argmax(1)
    score = f1_score(labels[ids["test"]], predicted, average="macro")
    return result | {
        "build_cpu_s": built,
        "stopped_early": epoch < HAN_MAX_EPOCHS,
        "test_macro_f1": round(score, 4),
    }


def main(peer, jobs):
    """jobs is {name: (function of tables and route, routes with the default first)}."""
    parser = argparse.ArgumentParser(description=f"Time one job on {peer}; print one JSON line.")
    parser.add_argument("tables", type=Path)
    parser.add_argument("job", choices=jobs)
    parser.add_argument(
        "--route", help="; ".join(f"{j}: {', '.join(r)}" for j, (_, r) in jobs.items())
    )
    parser.add_argument("--steps", type=int, default=50, help="of the jobs that train on samples")
    parser.add_argument("--dropout", action="store_true", help="for mv-hetgnn and rahmen")
    parser.add_argument("--device", default="cpu", help="for PyG's train")
    parser.add_argument("--keep", help="a folder for the two parts that DistDGL needs")
    args = parser.parse_args(namespace=options)
    job, routes = jobs[args.job]
    route = args.route or routes[0]
    if route not in routes:
        parser.error(f"--route of {args.job} must be one of {', '.join(routes)}")
    if not read_counts(args.tables):
        parser.error(f"no nodes/*.parquet under {args.tables}")
    torch.set_num_threads(THREADS)
    pa.set_cpu_count(THREADS)
    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        result = job(args.tables, route)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # Linux counts KiB
    print(
        json.dumps(
            {
                "peer": peer,
                "job": args.job,
                "route": route,
                "threads": THREADS,
                "malloc_tuned": "MALLOC_MMAP_MAX_" in os.environ,
                "peak_rss_mib": peak,
                **result,
            }
        )
    )
