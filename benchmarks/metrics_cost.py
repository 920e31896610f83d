"""The share of a training step that goes to Prometheus metrics.

    python benchmarks/metrics_cost.py CONFIG [KEY=VALUE ...]

Two runs differ by more than the share that is looked for, so one run's calls to its monitor are
recorded and then timed alone. A scrape every second is added.
"""

import sys
import tempfile
import time
from unittest.mock import patch

import distgraph
from distgraph.reporting.exporter import Exporter
from distgraph.reporting.monitor import Monitor


def cpu_seconds(action, repeats):
    started = time.process_time()
    for _ in range(repeats):
        action()
    return (time.process_time() - started) / repeats


def main():
    distgraph.set_threads(1)
    spies = {
        name: patch.object(Monitor, name, autospec=True, side_effect=getattr(Monitor, name))
        for name in ("timing", "record_step", "record_request")
    }
    with tempfile.TemporaryDirectory() as output:
        plain = distgraph.train(*sys.argv[1:], f"output={output}/a", progress=False)
        calls = {name: spy.start().call_args_list for name, spy in spies.items()}
        distgraph.train(*sys.argv[1:], f"output={output}/b", progress=False)
        patch.stopall()

    def replay():
        for call in calls["timing"]:
            with Monitor.timing(*call.args):
                pass
        for name in ("record_step", "record_request"):
            for call in calls[name]:
                getattr(Monitor, name)(*call.args)

    steps, exporter = len(calls["record_step"]), Exporter("run")
    exporter.workers[0] = calls["record_step"][0].args[0]
    step = sum(epoch["seconds"] for epoch in plain["history"]) / steps
    recording, scrape = cpu_seconds(replay, 20) / steps, cpu_seconds(exporter.page, 200)
    print(f"A step takes {1e3 * step:.1f} ms and records for {1e6 * recording:.0f} µs.")
    print(f"A scrape takes {1e3 * scrape:.2f} ms. Together: {recording / step + scrape:.2%}")


if __name__ == "__main__":
    main()
