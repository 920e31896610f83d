"""Check and time the GPU path: python benchmarks/gpu.py [--pyg PYTHON] [--scale 1] [--device cuda]

It generates the graph. PYTHON has PyG, pyg-lib and torch-sparse for the same GPU. With
`--device cpu --scale 0.1` it only shows that the script runs.
"""

import argparse
import os
import sys
import tempfile
from itertools import count
from pathlib import Path

import runs
import torch
from torch.profiler import profile, supported_activities

import distgraph
from distgraph.config import load_config
from distgraph.pipeline import run
from distgraph.reporting.events import Stepped, ignore

MODELS = {"r-graphsage": 0, "mv-hetgnn": 0.4, "rahmen": 0.2}
CACHED = "cluster.on_device=[features, tables]"
SETTINGS = {
    "defaults": [],
    "features and tables": [CACHED],
    "and bf16": [CACHED, "train.precision=bf16"],
    "and the graph, in single precision": ["cluster.on_device=[features, tables, graph]"],
}
STEPS, PROFILED, SMALL_BATCH = 100, 20, 32


def losses(tables, folder, *keys, observe=ignore, steps=10):
    with tempfile.TemporaryDirectory() as output:
        keys = [*runs.overrides(tables, folder / "store", steps, keys), f"output={output}"]
        return [epoch["loss"] for epoch in run(load_config(runs.CONFIG, keys), observe)["history"]]


def busy_share(train):
    """The part of some steps' time in which a kernel or a copy runs."""
    trace, steps = profile(activities=supported_activities()), count()
    actions = {PROFILED: trace.start, 2 * PROFILED: trace.stop}

    def observe(event):
        if isinstance(event, Stepped) and (action := actions.get(next(steps))):
            action()

    train(observe=observe, steps=3 * PROFILED)
    events = [event for event in trace.events() if not event.is_user_annotation]
    spans = sorted(
        (e.time_range.start, e.time_range.end) for e in events if e.device_type.name == "CUDA"
    )
    busy = reached = 0
    for start, end in spans:
        busy, reached = busy + max(0, end - max(start, reached)), max(reached, end)
    return busy / (max(e.time_range.end for e in events) - min(e.time_range.start for e in events))


def beyond_memory(tables, folder, device):
    """Ids of width 256 make features and tables large beside a small batch."""
    nodes = distgraph.open_graph(folder / "store").nodes
    size = 4 * (128 * nodes["paper"] + 3 * 256 * (sum(nodes.values()) - nodes["paper"]))
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(size / 4 / torch.cuda.mem_get_info()[1])
    keys = [CACHED, f"cluster.device_memory={max(1, size >> 24)}MiB", f"cluster.device={device}"]
    found = losses(tables, folder, *keys, "model.width=256", f"train.batch_size={SMALL_BATCH}")
    print(f"{size >> 20:,} MiB of features and tables under a cap of a quarter: losses {found}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pyg")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    device, cores = options.device, len(os.sched_getaffinity(0))
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", f"and {cores} cores")
    with tempfile.TemporaryDirectory() as scratch:
        folder, tables = Path(scratch), Path(scratch, "tables")
        generate = [sys.executable, runs.HERE / "peers/make_graph.py", tables]
        runs.output_of([*generate, "--scale", options.scale], cores)
        if options.pyg:
            for route in ("spmm", "scatter"):
                flags = "train", "--route", route, "--device", device, "--steps", STEPS
                rate = runs.peer(options.pyg, "pyg", tables, *flags, cores=cores)[
                    "units_per_wall_s"
                ]
                print(f"r-graphsage in PyG, {route}: {rate:,.0f} seeds a second (target: 3 times)")
        for model, dropout in MODELS.items():
            chosen = f"model.name={model}", f"model.dropout={dropout}"
            expected = losses(tables, folder, *chosen, "cluster.device=cpu")
            for name, keys in SETTINGS.items():
                keys = *chosen, *keys, f"cluster.device={device}"
                found = losses(tables, folder, *keys)
                apart = max(abs(a - b) for a, b in zip(found, expected, strict=True))
                rate = runs.train(tables, folder / "store", STEPS, *keys, cores=cores).rate
                print(
                    f"{model}, {name}: {rate:,.0f} seeds a second, loss {apart:.1e} from the CPU's"
                )
        share = busy_share(
            lambda **given: losses(tables, folder, CACHED, f"cluster.device={device}", **given)
        )
        print(f"r-graphsage keeps the GPU busy for {share:.0%} of a step (target: 80%)")
        beyond_memory(tables, folder, device)


if __name__ == "__main__":
    main()
