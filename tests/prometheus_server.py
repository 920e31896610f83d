"""A real Prometheus on loopback, with the shipped config and alerts."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from processes import eventually, free_port, running

SHIPPED = Path(__file__).parents[1] / "cluster"


@contextmanager
def prometheus_server(folder, cache, program):
    """It finds the runs whose DISTGRAPH_CACHE is `cache`. Yields a function for range queries."""
    for name in ("prometheus.yml", "alerts.yml"):
        shutil.copy(SHIPPED / name, folder)
    (cache / "prometheus").mkdir(parents=True, exist_ok=True)
    (folder / "targets").symlink_to(cache / "prometheus")
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--log.level=warn"]
    command += [f"--web.listen-address={address}", "--storage.tsdb.path=tsdb"]

    def series(query, start, end):
        """The labels and values of each."""
        fields = urlencode({"query": query, "start": start, "end": end, "step": 0.2})
        with urlopen(f"http://{address}/api/v1/query_range?{fields}") as reply:
            found = json.load(reply)["data"]["result"]
        return [(each["metric"], [float(value) for _, value in each["values"]]) for each in found]

    with running(command, cwd=folder):
        eventually(lambda: urlopen(f"http://{address}/-/ready").status == 200)
        yield series
