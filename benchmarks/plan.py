"""Run `distgraph plan`, then the run itself, and print each estimate beside its measurement.

    python benchmarks/plan.py CONFIG [KEY=VALUE ...]

Every shard is called through Ray, as if it were on another machine.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def main():
    with tempfile.TemporaryDirectory() as output:
        distgraph = [sys.executable, "-m", "distgraph"]
        arguments = [*sys.argv[1:], "cluster.local_reads=false", f"output={output}"]
        plan = json.loads(subprocess.check_output([*distgraph, "plan", *arguments, "--json"]))
        started = time.monotonic()
        subprocess.run([*distgraph, "train", *arguments], check=True)
        print(f"The run took {time.monotonic() - started:.0f} s.")
        metrics = json.loads(Path(output, "metrics.json").read_text())
        peaks, last = metrics["peak_memory"], metrics["history"][-1]
        measured = {
            "disk": {
                "checkpoint": size(max(Path(output, "checkpoints").iterdir())),
                "model": size(Path(output, "model")),
                "embeddings": size(Path(output, "embeddings")),
            },
            "memory": {"shard": max(peaks["shards"]), "worker": max(peaks["workers"])},
            "traffic": {name: last["traffic"].get(name, 0) for name in plan["traffic"]},
        }
    print(f"The store has {plan['disk']['store']:,} bytes.")
    print(f"{last['examples'] / last['seconds']:.0f} examples/s in the last epoch.")
    for section, values in measured.items():
        for name, value in values.items():
            planned = plan[section][name]
            error = f"{planned / value - 1:+.0%}" if value else ""
            print(f"{section} {name:16} planned {planned:16,} measured {value:16,.0f} {error}")


if __name__ == "__main__":
    main()
