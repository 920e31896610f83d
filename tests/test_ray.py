"""Shard actors and Ray Train workers on a real, private Ray cluster."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import yaml
from graphs import command, config_for, losses, metrics_in, train
from processes import eventually, free_port, running

from distgraph.cluster_settings import ClusterSettings
from distgraph.config import load_config
from distgraph.distributed.cluster import connected
from distgraph.errors import InputError
from distgraph.pipeline import run
from distgraph.reporting.events import Stepped

UNEVEN = ["train.batch_size=13", "train.fanout=3", "train.epochs=3"]
REMOTE = ["cluster.shards=3", "cluster.workers=2", "cluster.local_reads=false"]
HEAD = Path(__file__).parents[1] / "cluster/local.sh"


def descendants(pid, title=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if title in " ".join(process.cmdline()):
                found.append(process)
        except psutil.Error:
            continue
    return found


def ended(processes):
    return not psutil.wait_procs(
        [p for p in processes if p.is_running() and p.status() != "zombie"], 1
    )[1]


@pytest.fixture(scope="class")
def cluster():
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
        with pytest.raises(InputError, match="5000 workers need a CPU"):
            train(config_for(tmp_path), "cluster.workers=5000", "cluster.wait_seconds=1")


def test_a_private_cluster_stays_on_loopback_names_a_dead_worker_and_leaves_nothing(tmp_path):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config_for(tmp_path)))
    endless = ["train.epochs=1000000", "train.patience=1000000", "train.checkpoint_seconds=1"]
    arguments = command("train", tmp_path / "run.yaml", "cluster.workers=2", *endless)
    bare = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with running(arguments, stderr=subprocess.PIPE, env=bare) as driver:
        eventually(lambda: list(tmp_path.glob("out/checkpoints/*/manifest.json")))
        family = descendants(driver.pid)
        sockets = [s for process in family for s in process.net_connections()]
        hosts = {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
        descendants(driver.pid, "ray::RayTrainWorker")[-1].send_signal(signal.SIGKILL)
        message = driver.communicate(timeout=180)[1]
    assert driver.returncode == 1
    assert "Error: Worker" in message
    assert eventually(lambda: ended(family), 30)
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_ray_job_submit_on_the_local_head(tmp_path):
    config = config_for(tmp_path)
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    state = subprocess.check_output(["mktemp", "-d", "/tmp/dg.XXXX"], text=True).strip()
    settings = {"DISTGRAPH_HEAD_DIR": state, "DISTGRAPH_HEAD_PORT": str(free_port())}
    script = """
        trap '"$0" stop; rm -rf "$DISTGRAPH_HEAD_DIR"' EXIT
        "$0" start --num-cpus=2 && source <("$0" env) &&
        ray job submit -- distgraph train run.yaml cluster.shards=2 cluster.workers=2 "$@"
    """
    environment = os.environ | settings
    subprocess.run(
        ["bash", "-c", script, HEAD, *UNEVEN],
        cwd=tmp_path,
        env=environment,
        check=True,
        timeout=400,
    )
    shared = metrics_in(config["output"])
    alone = train(config, *UNEVEN, f"output={tmp_path}/alone")
    assert shared["cluster"] == {"shards": 2, "workers": 2}
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
