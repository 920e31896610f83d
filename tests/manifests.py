"""Render the Kustomize overlays, and find things in them."""

import subprocess
from functools import cache
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
OVERLAYS = sorted(folder.name for folder in (ROOT / "k8s/overlays").iterdir())


@cache
def _text(kustomize, folder):
    return subprocess.check_output([kustomize, "build", folder], text=True)


def render(program, overlay):
    """`overlay` is the name of a shipped one, or a path."""
    return list(yaml.safe_load_all(_text(program("kustomize"), ROOT / "k8s/overlays" / overlay)))


def one(resources, *kinds):
    [found] = [resource for resource in resources if resource["kind"] in kinds]
    return found


def cluster_spec(resources):
    spec = one(resources, "RayJob", "RayCluster")["spec"]
    return spec.get("rayClusterSpec", spec)


def ray_groups(resources):
    spec = cluster_spec(resources)
    return {"head": spec["headGroupSpec"]} | {g["groupName"]: g for g in spec["workerGroupSpecs"]}


def container(group):
    return group["template"]["spec"]["containers"][0]


def mounted_files(resources, pod):
    """The text of each file that a pod's first container gets from a ConfigMap, by its path."""
    maps = {r["metadata"]["name"]: r["data"] for r in resources if r["kind"] == "ConfigMap"}
    volumes = {v["name"]: maps[v["configMap"]["name"]] for v in pod["volumes"] if "configMap" in v}
    return {
        f"{mount['mountPath']}/{name}": text
        for mount in pod["containers"][0]["volumeMounts"]
        for name, text in volumes.get(mount["name"], {}).items()
    }


def mount(resources, pod, words, folder):
    """Write the pod's files under `folder`, and return the words of a command that uses them."""
    for path, text in mounted_files(resources, pod).items():
        file = folder / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        words = [word.replace(path, str(file)) for word in words]
    return words
