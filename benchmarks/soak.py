"""Run until a deadline, and print each kind of process's memory as time passes.

    python benchmarks/soak.py CONFIG [KEY=VALUE ...] [--minutes 60]

The run is scraped throughout. Memory is the proportional set size, so shared pages count once.
The heap is its part that is neither a file nor shared.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import psutil

KINDS = {"ray::RayTrainWorker": "workers", "ray::ShardActor": "shards", "distgraph train": "driver"}
PERIODS = 6


def memory(driver):
    sizes = Counter()
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):
            title = " ".join(process.cmdline())
            kind = next((kind for part, kind in KINDS.items() if part in title), "rest of Ray")
            info = process.memory_full_info()
            sizes[kind] += info.pss / 2**20
            sizes[f"{kind}, heap"] += (info.rss - info.shared) / 2**20
    return sizes


def scrape(cache):
    for listing in Path(cache, "prometheus").glob("*.json"):
        with suppress(OSError):
            urlopen(f"http://{json.loads(listing.read_text())[0]['targets'][0]}/metrics").read()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--minutes", type=float, default=60)
    options, samples = parser.parse_intermixed_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "distgraph", "train", options.config, *options.overrides]
        command += ["train.epochs=1000000", "train.patience=1000000", f"output={scratch}/out"]
        command += [f"train.deadline={options.minutes}m", "monitoring.linger_seconds=0"]
        driver = psutil.Popen(command, env=os.environ | {"DISTGRAPH_CACHE": scratch})
        end = time.monotonic() + 60 * options.minutes
        while time.monotonic() < end and driver.poll() is None:
            if any(Path(scratch).glob("out/checkpoints/*/manifest.json")):
                samples.append(memory(driver))
            scrape(scratch)
            time.sleep(15)
        if driver.wait():
            raise subprocess.CalledProcessError(driver.returncode, command)
        history = json.loads(Path(scratch, "out/metrics.json").read_text())["history"]
    print(f"{len(history)} epochs, {sum(epoch['examples'] for epoch in history)} examples")
    print(f"Median MiB in each of {PERIODS} equal periods:")
    bounds = [len(samples) * period // PERIODS for period in range(PERIODS + 1)]
    for kind in sorted(samples[-1]):
        periods = (samples[start:stop] for start, stop in itertools.pairwise(bounds))
        print(f"{kind:18}", *(f"{statistics.median(s[kind] for s in p):7.0f}" for p in periods))


if __name__ == "__main__":
    main()
