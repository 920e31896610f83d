"""One timed process, of distgraph or of a peer, on the workload of compare.py and gpu.py."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
CONFIG = HERE.parent / "configs" / "generated-r-graphsage.yaml"
TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184", "OMP_NUM_THREADS": "1"}
# As the peers train, also on a graph that is small enough to train whole.
EQUAL_WORK = ["train.fanout=10", "train.batch_size=1024", "train.weight_decay=0"]


class Timing(NamedTuple):
    rate: float
    mib: float
    """The process's peak."""


def output_of(command, cores, settings=()):
    """On the first `cores` cores, with as many threads."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | {"OMP_NUM_THREADS": str(cores)} | dict(settings),
        preexec_fn=lambda: os.sched_setaffinity(0, chosen),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def peer(python, name, tables, *arguments, cores=1, settings=()):
    command = [python, HERE / "peers" / f"time_{name}.py", tables, *arguments]
    lines = output_of(command, cores, TUNED | {"OMP_NUM_THREADS": str(cores)} | dict(settings))
    return json.loads(next(line for line in lines.splitlines() if line.startswith("{")))


def overrides(tables, store, steps, keys):
    """The first of the two epochs warms up."""
    given = [f"graph.tables={tables}", f"graph.store={store}", f"train.steps_per_epoch={steps}"]
    return [*given, "cluster.shards=1", "cluster.workers=1", *EQUAL_WORK, *keys]


def train(tables, store, steps, *keys, cores=1):
    """`distgraph train` as shipped, from start to export. The rate is that of its second epoch."""
    with tempfile.TemporaryDirectory() as output:
        keys = [*overrides(tables, store, steps, keys), f"output={output}"]
        output_of([sys.executable, "-m", "distgraph", "train", CONFIG, *keys], cores)
        metrics = json.loads(Path(output, "metrics.json").read_text())
    last = metrics["history"][-1]
    return Timing(
        last["examples"] / last["seconds"], max(metrics["peak_memory"]["workers"]) / 2**20
    )


def write_table(page, name, header, rows):
    """Between the page's markers. A row replaces the one with its first cell; others are kept."""
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, rest = page.read_text().split(start)
    old, after = rest.split(end)
    kept = {line.split(" | ")[0][2:]: line for line in old.splitlines()[2:]}
    kept |= {row[0]: f"| {' | '.join(row)} |" for row in rows}
    lines = [f"| {' | '.join(header)} |", "| --- " * len(header) + "|", *kept.values()]
    page.write_text(before + start + "\n".join(lines) + "\n" + end + after)
    print(*lines, sep="\n")
