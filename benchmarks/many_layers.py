"""From generated edge lists as large as all 107 of OhmNet's tissues to explained predictions.

    python benchmarks/many_layers.py [--layers 107] [KEY=VALUE ...]

Each layer keeps a random three quarters of 4,510 proteins, and their edges in one shared network
with communities and hubs. That gives about 53,000 edges a layer, like the ten largest tissues.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PROTEINS, COMMUNITIES, DRAWN, EXPRESSED = 4510, 41, 100_000, 0.75


def write_layers(folder, count):
    random = np.random.default_rng(0)
    first, second = (PROTEINS * random.random((2, DRAWN)) ** 2).astype(np.int64)
    alike = second - second % COMMUNITIES + first % COMMUNITIES
    second = np.where(random.random(DRAWN) < 0.6, alike, second)
    pairs, edges = np.unique(np.sort([first, second], axis=0), axis=1).T, 0
    folder.mkdir()
    for layer in range(count):
        kept = pairs[(random.random(PROTEINS) < EXPRESSED)[pairs].all(1)]
        lines = "".join(f"{a} {b}\n" for a, b in kept.tolist())
        (folder / f"tissue_{layer}.edgelist").write_text(lines)
        edges += len(kept)
    return edges


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--layers", type=int, default=107)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{write_layers(Path(scratch, 'layers'), options.layers):,} edges", flush=True)
        for arguments in (
            ["init", "layers"],
            ["train", "run.yaml", *options.overrides],
            ["recommend", "runs/layers", "--explain"],
        ):
            command = subprocess.Popen([sys.executable, "-m", "distgraph", *arguments], cwd=scratch)
            _, status, usage = os.wait4(command.pid, 0)
            if status:
                sys.exit(f"{arguments[0]} failed")
            seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
            print(f"{arguments[0]}: {seconds:.0f} CPU s, peak memory {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
