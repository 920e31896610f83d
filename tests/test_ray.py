"""Shard actors and Ray Train workers on a real, private Ray cluster."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml
from graphs import command, config_for, losses, train
from paced_model import NAME
from processes import descendants, ended, eventually, running, with_small_disk

from distgraph.cluster_settings import ClusterSettings
from distgraph.config import load_config
from distgraph.distributed.cluster import connected
from distgraph.errors import RunError
from distgraph.files import Place
from distgraph.pipeline import run
from distgraph.reporting.events import Stepped
from distgraph.training.checkpoints import newest_step

UNEVEN = ["train.batch_size=13", "train.fanout=3", "train.epochs=3"]
REMOTE = ["cluster.shards=3", "cluster.workers=2", "cluster.local_reads=false"]
ON_SPOT = ["cluster.workers=4", "cluster.min_workers=3", "cluster.worker_resource=spot"]


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACE_FOLDER", str(tmp_path_factory.mktemp("pace")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        with connected(ClusterSettings(workers=2)):
            yield


@pytest.mark.usefixtures("cluster")
class TestOnOneCluster:
    @pytest.mark.parametrize(
        ("model", "kind"),
        [
            *((model, "node-classification") for model in ("mv-hetgnn", "han", "r-graphsage")),
            ("mv-hetgnn", "link-prediction"),
            ("rahmen", "skip-gram"),
        ],
    )
    def test_three_shards_and_two_workers_give_the_one_process_losses(self, tmp_path, model, kind):
        config = config_for(tmp_path, model=model, kind=kind)
        if kind != "node-classification":
            config["task"]["target"] = "buys"
        alone = train(config, *UNEVEN, f"output={tmp_path}/alone")
        killed = []

        def kill_a_shard(event):
            if isinstance(event, Stepped) and not killed:
                killed.append(descendants(os.getpid(), "ray::ShardActor")[0])
                killed[0].kill()

        shared = run(load_config(config, UNEVEN + REMOTE), kill_a_shard)
        assert killed
        assert shared["cluster"] == {"shards": 3, "workers": 2}
        assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
        assert shared["test"] == pytest.approx(alone["test"], abs=5e-3)

    def test_missing_resources_end_in_an_error(self, tmp_path):
        with pytest.raises(RunError, match=r"3 workers need a CPU and a spot each.*room for 0"):
            train(config_for(tmp_path), *ON_SPOT, "cluster.wait_seconds=1")

    def test_a_bug_in_a_worker_ends_the_run_with_its_traceback(self, tmp_path):
        (Path(os.environ["PACE_FOLDER"]) / "broken").touch()
        with pytest.raises(RunError, match=r"(?s)paced_model.py.*a bug in the model.*failure 1 "):
            train(config_for(tmp_path, model=NAME), "cluster.shards=2", "cluster.max_restarts=0")


def test_a_private_cluster_stays_on_loopback_heeds_sigterm_and_leaves_nothing(tmp_path):
    """With as little shared memory as a container has by default."""
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config_for(tmp_path)))
    endless = ["train.epochs=1000000", "train.patience=1000000", "monitoring.enabled=true"]
    arguments = command("train", tmp_path / "run.yaml", *REMOTE, *endless)
    bare = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    cramped = with_small_disk("/dev/shm", "64m", *arguments)
    with running(cramped, stderr=subprocess.PIPE, env=bare) as driver:
        eventually(lambda: list(tmp_path.glob("out/checkpoints/*/manifest.json")), 400)
        family = [psutil.Process(driver.pid), *descendants(driver.pid)]
        sockets = [
            s for process in family if not ended([process]) for s in process.net_connections()
        ]
        hosts = {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
        time.sleep(2)  # for the driver to hear that training has begun
        driver.terminate()
        message = driver.communicate(timeout=180)[1]
    assert driver.returncode == 128 + signal.SIGTERM
    assert f"step {newest_step(Place.at(tmp_path / 'out'))} is kept" in message
    assert eventually(lambda: ended(family), 30)
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_run_survives_a_dead_worker_and_a_dead_node_and_grows_again():
    script = Path(__file__).parents[1] / "benchmarks/recovery.py"
    faults = ["kill_worker", "kill_node", "add_node"]
    done = subprocess.run(
        [sys.executable, script, *faults], stdout=subprocess.PIPE, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout
    sizes = re.findall(r"^(\w+): .* s, workers (\d)$", done.stdout, re.MULTILINE)
    assert sizes == list(zip(faults, "212", strict=True))
    assert re.search(r"Worker \d (died|or its node was lost)", done.stdout)
    assert 'restarts_total{component="worker",run="out"} 2.0' in done.stdout
