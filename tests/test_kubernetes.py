"""The manifests in k8s/, before a real API server that knows KubeRay's definitions.

KUBERAY_CRDS names a folder with ray.io_rayjobs.yaml and ray.io_rayclusters.yaml, perhaps gzipped.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import fsspec
import pytest
import yaml
from kube_server import kube_server
from manifests import (
    OVERLAYS,
    ROOT,
    cluster_spec,
    container,
    mount,
    mounted_files,
    one,
    ray_groups,
    render,
)
from processes import eventually
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)

from distgraph.config import load_config

DRY_RUN = ["apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-"]


def stand_in(kind):
    """A definition that takes any spec, since the Prometheus Operator's own are not at hand."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, program):
    if "KUBERAY_CRDS" not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("KUBERAY_CRDS is not set")
    base = render(program, ROOT / "k8s/base")
    with kube_server(tmp_path_factory.mktemp("kube"), program) as server:
        for path in Path(os.environ["KUBERAY_CRDS"]).glob("ray.io_*.yaml*"):
            with fsspec.open(path, "rt", compression="infer") as file:
                server("create", "-f", "-", text=file.read())
        server("create", "-f", "-", resources=[stand_in("PodMonitor"), stand_in("PrometheusRule")])
        server("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
        server("create", "-f", "-", resources=[one(base, "Namespace")])
        accounts = [r for r in render(program, "nightly") if r["kind"] == "ServiceAccount"]
        server("apply", "--server-side", "-f", "-", resources=accounts)
        yield server


def pods(resources):
    """Every pod template as a Pod, with the autoscaler that KubeRay adds to the head."""
    templates = [group["template"] for group in ray_groups(resources).values()]
    context = cluster_spec(resources)["autoscalerOptions"]["securityContext"]
    autoscaler = {"name": "autoscaler", "image": "distgraph-cpu", "securityContext": context}
    templates[0]["spec"]["containers"].append(autoscaler)
    for resource in resources:
        if resource["kind"] == "RayJob":
            templates.append(resource["spec"]["submitterPodTemplate"])
        elif resource["kind"] == "CronJob":
            templates.append(resource["spec"]["jobTemplate"]["spec"]["template"])
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template.get("metadata", {}) | {"name": f"p{n}", "namespace": "distgraph"},
            "spec": template["spec"],
        }
        for n, template in enumerate(templates)
    ]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_and_its_pods_pass_a_strict_dry_run(overlay, kubectl, program):
    resources = render(program, overlay) + pods(render(program, overlay))
    accepted = kubectl(*DRY_RUN, "--warnings-as-errors", resources=resources)
    assert len(accepted.splitlines()) == len(resources)


def test_the_dry_run_refuses_a_wrong_field_and_a_root_pod(kubectl, program):
    resources = render(program, "gpu")
    container(ray_groups(resources)["workers"])["lifecycle"]["preStopp"] = {}
    assert "preStopp" in kubectl.run(*DRY_RUN, resources=[one(resources, "RayJob")]).stderr
    head = pods(render(program, "gpu"))[0]
    head["spec"]["securityContext"]["runAsUser"] = 0
    assert 'violates PodSecurity "restricted' in kubectl.run(*DRY_RUN, resources=[head]).stderr


def test_the_overlay_in_the_docs_renders_and_passes(kubectl, program, tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)
    shipped = os.path.relpath(ROOT / "k8s/overlays", tmp_path)
    (tmp_path / "kustomization.yaml").write_text(example.replace("../overlays", shipped))
    (tmp_path / "run.yaml").write_text("output: mine\n")
    resources = render(program, tmp_path)
    kubectl(*DRY_RUN, resources=resources)
    head = ray_groups(resources)["head"]["template"]["spec"]
    assert mounted_files(resources, head) == {"/etc/distgraph/run.yaml": "output: mine\n"}
    images = re.findall(r"image: (\S+)", yaml.safe_dump(resources))
    assert {image.partition("/")[0] for image in images} == {"registry.example.com"}


def test_each_night_gets_one_job_with_its_own_output_and_a_fixed_deadline(
    kubectl, program, tmp_path
):
    resources = render(program, "nightly")
    kubectl("apply", "--server-side", "-f", "-", resources=resources)
    pod = one(resources, "CronJob")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    name, [starter] = pod["serviceAccountName"], pod["containers"]
    (tmp_path / "token").write_text(kubectl("-n", "distgraph", "create", "token", name))
    (tmp_path / "namespace").write_text("distgraph")
    (tmp_path / "ca.crt").symlink_to(kubectl.certificate)
    words = mount(resources, pod, starter["command"][1:] + starter["args"], tmp_path)

    def start(job, *options):
        variables = {"JOB_NAME": job, "JOB_UID": f"uid-{job}"}
        assert set(variables) == {variable["name"] for variable in starter["env"]}
        variables["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
        variables["KUBERNETES_SERVICE_PORT"] = str(kubectl.port)
        command = [sys.executable, *words, f"--account={tmp_path}", *options]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def spec_of(job):
        return json.loads(kubectl("-n", "distgraph", "get", "rayjob", job, "-o", "json"))["spec"]

    def config_of(spec):
        head = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
        _, _, file, *overrides = mount(resources, head, shlex.split(spec["entrypoint"]), tmp_path)
        return load_config(file, overrides)

    before = datetime.now(UTC).replace(microsecond=0)
    assert start("monday").returncode == 0
    monday, template = spec_of("monday-ray"), spec_of("distgraph")
    assert template["suspend"]
    assert monday == template | {"suspend": False, "entrypoint": monday["entrypoint"]}
    deadline = datetime.fromisoformat(str(config_of(monday).train.deadline))
    assert before <= deadline - timedelta(hours=6) <= datetime.now(UTC)

    again = start("monday", "--hours=1")
    assert (again.returncode, again.stdout) == (0, "RayJob monday-ray was already started\n")
    assert spec_of("monday-ray") == monday

    eventually(lambda: datetime.now(UTC) > deadline - timedelta(hours=6, seconds=-1))
    start("tuesday")
    outputs = {config_of(spec).output for spec in (monday, spec_of("tuesday-ray"))}
    assert [output.rpartition("/")[0] for output in outputs] == [config_of(template).output] * 2

    # Its account may read the template, and no other job.
    assert "forbidden" in start("wednesday", "--template=monday-ray").stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_run_config_fits_the_cluster_as_rays_autoscaler_reads_it(overlay, program):
    resources = render(program, overlay)
    spec, groups = cluster_spec(resources), ray_groups(resources)
    [text] = mounted_files(resources, groups["head"]["template"]["spec"]).values()
    config = load_config(yaml.safe_load(text))
    cluster = {"metadata": {"name": "distgraph", "namespace": "distgraph"}, "spec": spec}
    types = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    head, shards, workers = (types[name] for name in ("headgroup", "shards", "workers"))

    assert head["resources"]["CPU"] == 0
    assert config.cluster.shard_resource in shards["resources"].keys() - workers["resources"].keys()
    assert shards["min_workers"] == config.cluster.shards
    each = workers["resources"][config.cluster.worker_resource]
    assert each * workers["max_workers"] == config.cluster.workers
    # KubeRay waits for every replica, so asking for more would make spot GPUs a condition.
    assert each * groups["workers"]["replicas"] <= config.cluster.min_workers
    assert workers["resources"].get("GPU", 0) == (0 if overlay == "cpu" else each)
    assert spec["rayVersion"] == version("ray")

    [endpoint] = one(resources, "PodMonitor")["spec"]["podMetricsEndpoints"]
    ports = {port["name"]: port["containerPort"] for port in container(groups["head"])["ports"]}
    assert (config.monitoring.host, config.monitoring.port) == ("0.0.0.0", ports[endpoint["port"]])


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_ray_pod_is_guarded_and_has_enough_shared_memory(overlay, program):
    resources = render(program, overlay)
    assert cluster_spec(resources)["authOptions"] == {"mode": "token"}
    assert "Secret" not in {resource["kind"] for resource in resources}
    guarded = one(resources, "NetworkPolicy")["spec"]["podSelector"]["matchLabels"]
    for group in ray_groups(resources).values():
        assert guarded.items() <= group["template"]["metadata"]["labels"].items()
        [shm] = [m for m in container(group)["volumeMounts"] if m["mountPath"] == "/dev/shm"]
        [volume] = [v for v in group["template"]["spec"]["volumes"] if v["name"] == shm["name"]]
        assert volume["emptyDir"]["medium"] == "Memory"
        size = int(volume["emptyDir"]["sizeLimit"].removesuffix("Gi")) << 30
        assert size > int(group["rayStartParams"]["object-store-memory"])


def test_kubernetes_has_the_same_alerts_as_a_single_machine(program):
    rules = one(render(program, "gpu"), "PrometheusRule")["spec"]
    assert rules == yaml.safe_load((ROOT / "cluster/alerts.yml").read_text())
