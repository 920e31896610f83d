import json
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import pytest
import yaml
from graphs import command, config_for, train
from processes import eventually, free_port, running

from distgraph.errors import InputError

SHIPPED = Path(__file__).parents[1] / "cluster/prometheus.yml"


def test_prometheus_finds_and_scrapes_a_run_with_the_shipped_config(tmp_path, program):
    config, port = config_for(tmp_path), free_port()
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "cluster").mkdir()
    (tmp_path / "cluster/prometheus.yml").write_text(SHIPPED.read_text())
    endless = ["train.epochs=1000000", "train.patience=1000000", "monitoring.enabled=true"]
    server = [program("prometheus"), "--config.file=cluster/prometheus.yml"]
    server += [f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=tsdb"]

    def query(text):
        with urlopen(f"http://127.0.0.1:{port}/api/v1/query?query={quote(text)}") as reply:
            return [series["metric"] for series in json.load(reply)["data"]["result"]]

    with (
        running(command("train", "run.yaml", "output=runs/demo", *endless), cwd=tmp_path),
        running(server, cwd=tmp_path),
    ):
        assert eventually(lambda: query("rate(distgraph_examples_total[1m]) > 0"))[0]["rank"] == "0"
        terms = {series["term"] for series in query("distgraph_loss")}
        assert terms == {"task", "reconstruction", "orthogonality", "total"}
        stages = {series["stage"] for series in query("distgraph_stage_seconds_total > 0")}
        assert stages >= {"sample", "forward", "backward", "update", "validate"}
        [target] = json.loads((tmp_path / "runs/demo/prometheus/0.json").read_text())[0]["targets"]
        assert target.startswith("127.0.0.1:")
        page = urlopen(f"http://{target}/metrics").read()
    subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"127.0.0.1:{port}"):
            train(config_for(tmp_path), "monitoring.enabled=true", f"monitoring.port={port}")
