"""The cpu overlay's job, submitted to a local Ray head and watched by a real Prometheus."""

import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from graphs import config_for, losses, metrics_in, train
from manifests import ROOT, container, mount, one, ray_groups, render
from processes import free_port
from prometheus_server import prometheus_server
from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT

from distgraph.distributed.cluster import PRIVATE

HEAD = ROOT / "cluster/local.sh"
DASHBOARD = json.loads((ROOT / "cluster/grafana/distgraph.json").read_text())
SMALL = ["model.width=16", "train.batch_size=32", "train.fanout=3", "train.patience=100"]
ON_LOOPBACK = ["monitoring.host=127.0.0.1", "monitoring.port=0"]
# On Kubernetes no worker shares a machine with a shard.
TWO_WORKERS = ["cluster.workers=2", "cluster.local_reads=false"]
END_NAMED_ACTORS = """
import ray
for actor in ray.util.list_named_actors(all_namespaces=True):
    ray.kill(ray.get_actor(**actor))
"""


@contextmanager
def local_head(cache, *options):
    """Yields a function that runs a shell command with the variables that a Ray pod has."""
    port = free_port()
    # Not under pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="dg", dir="/tmp", ignore_cleanup_errors=True) as state:
        variables = os.environ | PRIVATE
        variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables["DISTGRAPH_HEAD_DIR"], variables["DISTGRAPH_HEAD_PORT"] = state, str(free_port())
        variables["DISTGRAPH_CACHE"] = str(cache)

        def shell(command):
            pod = variables | {"RAY_ADDRESS": f"127.0.0.1:{port}", "HOME": f"{state}/home"}
            script = f'source <("$0" env) && {command}'
            subprocess.run(["bash", "-c", script, HEAD], env=pod, check=True, timeout=600)

        try:
            subprocess.run([HEAD, "start", f"--port={port}", *options], env=variables, check=True)
            yield shell
        finally:
            subprocess.run([HEAD, "stop"], env=variables, check=True)


@pytest.fixture(scope="module")
def job(tmp_path_factory, program):
    folder, agent_port = tmp_path_factory.mktemp("job"), free_port()
    resources = render(program, "cpu")
    groups = ray_groups(resources)
    entrypoint = shlex.split(one(resources, "RayJob")["spec"]["entrypoint"])
    entrypoint = mount(resources, groups["head"]["template"]["spec"], entrypoint, folder)
    tables = f"graph.tables={config_for(folder)['graph']['tables']}"
    changes = [tables, f"output={folder}/tonight", "train.epochs=20", *SMALL]

    offered = {name: 2 for group in groups.values() for name in group["resources"] if name != "CPU"}
    options = [f"--resources={json.dumps(offered)}", f"--dashboard-agent-listen-port={agent_port}"]
    with (
        local_head(folder / "cache", "--num-cpus=2", *options) as shell,
        prometheus_server(folder, folder / "cache", program) as prometheus,
    ):
        start = time.time()
        shell(f"ray job submit -- {shlex.join(entrypoint + changes + ON_LOOPBACK + TWO_WORKERS)}")
        end = time.time() + 2
        yield SimpleNamespace(
            output=folder / "tonight",
            config=entrypoint[2],
            changes=changes,
            worker=container(groups["workers"]),
            agent_port=agent_port,
            shell=shell,
            series=lambda query: prometheus(query, start, end),
        )


def test_the_entry_point_gives_the_losses_of_one_process(job, tmp_path):
    shared = metrics_in(job.output)
    assert shared["cluster"] == {"shards": 2, "workers": 2}
    here = ["cluster={}", "monitoring={enabled: false}", f"output={tmp_path}", "train.epochs=2"]
    alone = train(job.config, *job.changes, *here)
    assert losses(shared)[:2] == pytest.approx(losses(alone), abs=1e-3)


def test_every_dashboard_query_returns_data(job):
    def has_data(expression):
        query = expression.replace("$run", "tonight").replace("$__rate_interval", "20s")
        return any(math.isfinite(value) for _, values in job.series(query) for value in values)

    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", [])]
    assert len(queries) > 20
    assert [query for query in queries if not has_data(query)] == []
    [runs] = [v["query"] for v in DASHBOARD["templating"]["list"] if v["name"] == "run"]
    metric, label = runs.removeprefix("label_values(").removesuffix(")").split(", ")
    assert {labels[label] for labels, _ in job.series(metric)} == {"tonight"}


def test_prometheus_saw_every_worker_and_shard_to_the_end_and_raised_no_alert(job):
    history = metrics_in(job.output)["history"]
    examples = {labels["worker"]: v[-1] for labels, v in job.series("distgraph_examples_total")}
    assert examples.keys() == {"0", "1"}
    assert sum(examples.values()) == sum(epoch["examples"] for epoch in history)
    assert {labels["shard"] for labels, _ in job.series("distgraph_shard_up == 1")} == {"0", "1"}
    assert job.series('distgraph_run_state{state="finished"} == 1')
    assert job.series('ALERTS{alertstate="firing"}') == []


def test_the_metrics_pass_promtool_and_are_those_of_the_alerts_and_docs(job, program):
    page = (job.output / "metrics.prom").read_text()
    subprocess.run([program("promtool"), "check", "metrics"], input=page, text=True, check=True)
    served = set(re.findall(r"^# TYPE (\w+)", page, re.M))

    def named_in(path):
        return set(re.findall(r"\bdistgraph_\w+", (ROOT / path).read_text()))

    assert named_in("cluster/alerts.yml") <= served
    assert named_in("docs/monitoring.md") == served


def test_the_probes_need_no_token_and_the_hook_drains_its_own_node(job):
    """The last test, since it ends the node."""
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        request = job.worker[probe]["httpGet"]
        assert request["port"] == DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
        url = f"http://127.0.0.1:{job.agent_port}{request['path']}"
        assert urlopen(url).status == 200
    # Ray Train leaves an actor on the head, which would keep the node from ever being idle.
    job.shell(f"python -c {shlex.quote(END_NAMED_ACTORS)}")
    # The hook waits for any raylet, and a machine may have others. Show it only this head's.
    only_ours = 'pgrep() { command pgrep -P "$(<"$DISTGRAPH_HEAD_DIR/pid")" "$@"; }'
    hook = shlex.join(job.worker["lifecycle"]["preStop"]["exec"]["command"])
    job.shell(
        f"{only_ours}; export -f pgrep; pgrep -x raylet && timeout 120 {hook} && ! pgrep -x raylet"
    )
