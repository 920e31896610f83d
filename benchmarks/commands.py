"""Time every command and Python call on a tiny, a real and a tenfold input.

    OMP_NUM_THREADS=1 python benchmarks/commands.py FOLDER [--only PATTERN] [--sizes real tenfold]

FOLDER keeps the inputs, runs and figures, so the tables can be filled in parts. PATTERN is a
regular expression for "DATASET ROW", as in "dblp train (han|gat)". A row that reads a run needs
the row that trains it to have run once.
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SIZES = "tiny", "real", "tenfold"
STAGES = "derive", "infer", "export", "evaluate"
NETWORKS = "mv-hetgnn", "rahmen", "r-graphsage", "r-gcn", "gcn", "gat", "han", "hgt", "magnn"
WALKERS = "deepwalk", "node2vec", "metapath2vec", "herec", "mne", "gatne"
TRAIN = {"epochs": 5, "steps_per_epoch": 4, "batch_size": 100, "fanout": 10}
CONFIGS = {
    "dblp": ("mv-hetgnn", {"kind": "node-classification"}, False),
    "lastfm": ("r-graphsage", {"kind": "link-prediction"}, True),
    "tissue-ppi": ("rahmen", {"kind": "link-prediction"}, True),
}
"""The model that answers questions, the task, and graph.undirected."""


class Command(NamedTuple):
    name: str
    arguments: str
    """{src} and {dst} stand for a pair's ids."""
    writes: str = ""
    """Removed beforehand, or the command would find its work done."""


def train(model, output):
    return Command(f"train {model}", f"train run.yaml model.name={model} output={output}", output)


PREPARING = [
    Command("init", "init tables --config first.yaml", "first.yaml"),
    Command("build", "build tables store", "store"),
    Command("info", "info store"),
    Command("plan", "plan run.yaml"),
]
ABOUT_PAIRS = [
    Command("predict, 1,000 pairs", "predict run --pairs pairs.csv --out out.csv"),
    Command("recommend, one node", "recommend run {src}"),
    Command("recommend", "recommend run"),
    Command("recommend --explain", "recommend run --explain"),
    Command("recommend --all", "recommend run --all --out out.parquet"),
    Command("explain, one pair", "explain run {src} {dst}"),
]
ABOUT_RUNS = [
    Command("embed, 100 nodes", "embed run new --out out.parquet"),
    Command("report", "report run"),
]
COMMANDS = {
    "dblp": [
        Command("demo", "demo", "runs"),
        *PREPARING,
        train(NETWORKS[0], "run"),
        *(train(model, "other") for model in NETWORKS[1:] + WALKERS),
        Command("predict, all nodes", "predict run --out out.csv"),
        Command("explain, one node", "explain run {src}"),
        Command("attention", "attention run"),
        *ABOUT_RUNS,
        Command("embed --whole", "embed run tables --whole --out out.parquet"),
        Command("sweep, four trials", "sweep sweep.yaml", "sweep"),
    ],
    "lastfm": [*PREPARING[:2], train("r-graphsage", "run"), *ABOUT_PAIRS, *ABOUT_RUNS],
    "tissue-ppi": [
        *PREPARING,
        train("rahmen", "run"),
        *ABOUT_PAIRS,
        Command("attention", "attention run"),
        *ABOUT_RUNS,
    ],
}
CALLS = {
    "dblp": {
        "open_graph": "graph = distgraph.open_graph('store')",
        "index, 1,000 ids": "nodes = graph.index('author', src)",
        "sample, 1,000 nodes": "graph.sample(nodes, 'author-paper-term-paper', 10)",
        "walk, 1,000 nodes": "graph.walk(nodes, 'author-paper-author', 100)",
        "load": "run = distgraph.load('run')",
        "embeddings, 1,000 ids": "run.embeddings('author', src)",
        "predict, one node": "run.predict(src[0])",
        "explain, one node": "run.explain(src[0])",
        "attention": "run.attention()",
        "embed, 100 nodes": "run.embed('new')",
    },
    **{
        name: {
            "load": "run = distgraph.load('run')",
            "predict, one pair": "run.predict(pairs=[(src[0], dst[0])])",
            "recommend, one node": "run.recommend(src[0])",
            "explain, one pair": "run.explain(pairs=[(src[0], dst[0])])",
        }
        for name in ("lastfm", "tissue-ppi")
    },
}
CALLER = """
import csv, json, sys, time, distgraph
src, dst = zip(*list(csv.reader(open("pairs.csv")))[1:])
if src[0].isdigit():
    src, dst = list(map(int, src)), list(map(int, dst))
seconds = {}
for name, call in json.loads(sys.argv[1]).items():
    for _ in range(2):
        started = time.perf_counter()
        exec(call)
        seconds.setdefault(name, []).append(time.perf_counter() - started)
print(json.dumps(seconds))
"""


def prepare(place, dataset, size, data):
    if (place / "sweep.yaml").exists():
        return
    script = Path(__file__).with_name("command_inputs.py")
    # In a process of its own: a child's peak memory starts from that of its parent.
    subprocess.run(
        [sys.executable, script, dataset, size, data / dataset / "tables", place], check=True
    )
    model, task, undirected = CONFIGS[dataset]
    graph = {"tables": "tables", "store": "store", "undirected": undirected}
    config = {"graph": graph, "model": {"name": model}, "task": task, "train": TRAIN}
    sweep = {"seeds": 2, "systems": {name: {"model.name": name} for name in ("han", "r-gcn")}}
    (place / "run.yaml").write_text(json.dumps(config | {"output": "run"}))
    (place / "sweep.yaml").write_text(json.dumps(config | {"output": "sweep", "sweep": sweep}))


def measure(place, arguments, writes=""):
    """Wall seconds, peak bytes and the output. A run that compiles kernels is repeated."""
    kernels = place.parents[1] / "kernels"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kernels)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for _ in range(2):
        if writes and (place / writes).exists():
            (shutil.rmtree if (place / writes).is_dir() else Path.unlink)(place / writes)
        begun, started = time.time(), time.perf_counter()
        with (place / "output.txt").open("w") as output:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=place,
                env=environment,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(child.pid, 0)
        seconds, text = time.perf_counter() - started, (place / "output.txt").read_text()
        if status:
            sys.exit(f"In {place}, {' '.join(arguments)} failed:\n{text}")
        if all(file.stat().st_mtime < begun for file in kernels.rglob("*.nbc")):
            break
    return seconds, usage.ru_maxrss * 1024, text


def time_command(place, command):
    with (place / "pairs.csv").open() as file:
        arguments = command.arguments.format(**next(csv.DictReader(file))).split()
    seconds, peak, _ = measure(place, ["-m", "distgraph", *arguments], command.writes)
    figures = {"seconds": seconds, "peak": peak}
    if arguments[0] == "train":
        stages = json.loads((place / command.writes / "metrics.json").read_text())["seconds"]
        figures["stages"] = stages
    return figures


def time_calls(place, calls):
    text = measure(place, ["-c", CALLER, json.dumps(calls)])[2]
    return json.loads(text.splitlines()[-1])


def print_table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def print_tables(figures):
    for dataset, commands in COMMANDS.items():
        rows = []
        for command in commands:
            if found := figures.get(f"{dataset} {command.name}"):
                real, large = found.get("real"), found.get("tenfold", {})
                stages = large.get("stages")
                rows.append(
                    [
                        command.name,
                        *(f"{found[s]['seconds']:.1f}" if s in found else "" for s in SIZES),
                        f"{large['seconds'] / real['seconds']:.1f}" if real and large else "",
                        ", ".join(f"{found[s]['peak'] / 1e9:.2f}" for s in SIZES[1:] if s in found),
                        ", ".join(f"{stages.get(s, 0):.1f}" for s in STAGES) if stages else "",
                    ]
                )
        extra = "Growth", "GB: real, tenfold", f"Tenfold: {', '.join(STAGES)}"
        print_table([dataset, *map(str.capitalize, SIZES), *extra], rows)
    rows = [
        [dataset, name]
        + [", ".join(f"{1e3 * t:,.0f}" for t in found.get(s, {}).get(name, ())) for s in SIZES]
        for dataset, calls in CALLS.items()
        if (found := figures.get(f"{dataset} python"))
        for name in calls
    ]
    print_table(["Input", "Call, ms: first, second", *map(str.capitalize, SIZES)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN")
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=SIZES)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds NAME/tables")
    given = parser.parse_args()
    kept = given.folder.resolve() / "figures.json"
    figures = json.loads(kept.read_text()) if kept.exists() else {}
    for dataset, size in ((dataset, size) for dataset in COMMANDS for size in given.sizes):
        place = kept.parent / dataset / size
        for command in (*COMMANDS[dataset], None):
            row = f"{dataset} {command.name if command else 'python'}"
            if not re.search(given.only, row) or (row.endswith("demo") and size != "tiny"):
                continue
            prepare(place, dataset, size, given.data)
            found = time_command(place, command) if command else time_calls(place, CALLS[dataset])
            figures.setdefault(row, {})[size] = found
            kept.write_text(json.dumps(figures))
            print(row, size, re.sub(r"(\.\d\d)\d+", r"\1", json.dumps(found)), file=sys.stderr)
    print_tables(figures)


if __name__ == "__main__":
    main()
