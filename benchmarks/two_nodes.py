"""Train on two Ray nodes that have only an S3 server in common, and compare with one process.

    python benchmarks/two_nodes.py TABLES [--models ...] [--rates none 1gbit] [KEY=VALUE ...]

TABLES come from peers/make_graph.py. It needs root, iproute2 and SeaweedFS's `weed`. The nodes
are network namespaces that this script makes, with no route to anything else.
"""

import argparse
import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from processes import private_ray_environment
from s3_server import s3_bucket

ADDRESSES, LINK = ("10.200.0.1", "10.200.0.2"), "link0"
CLASSIFY = {"kind": "node-classification", "protocols": False}
TASKS = {
    "mv-hetgnn": CLASSIFY,
    "r-graphsage": CLASSIFY,
    "rahmen": {"kind": "link-prediction", "target": "cites", "ranked_nodes": 2},
}


def isolate():
    """Start again in namespaces of our own, so that every process ends with this one."""
    if os.getpid() != 1:
        unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])


def shell(command):
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def inside(namespace):
    with Path("/proc/thread-self/ns/net").open() as home:
        setns = ctypes.CDLL(None).setns
        assert setns(namespace.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


def connect_namespaces():
    """Returns this network namespace and a new one, joined by a veth pair."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; sleep infinity"], stdout=-1)
    holder.stdout.readline()
    shell(f"ip link add {LINK} type veth peer name {LINK} netns {holder.pid}")
    namespaces = [Path(f"/proc/{pid}/ns/net").open() for pid in ("self", holder.pid)]  # noqa: SIM115
    for namespace, address in zip(namespaces, ADDRESSES, strict=True):
        with inside(namespace):
            shell("ip link set lo up")
            shell(f"ip address add {address}/30 dev {LINK}")
            shell(f"ip link set {LINK} up")
    return namespaces


def limit(namespaces, rate):
    queue = "pfifo" if rate == "none" else f"tbf rate {rate} burst 1mb latency 100ms"
    for namespace in namespaces:
        with inside(namespace):
            shell(f"tc qdisc replace dev {LINK} root {queue}")


def start_ray(namespaces, scratch):
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for number, (namespace, address) in enumerate(zip(namespaces, ADDRESSES, strict=True)):
        os.environ["DISTGRAPH_CACHE"] = f"{scratch}/node{number}"
        with inside(namespace):
            options = {"include_dashboard": False} if number == 0 else {}
            cluster.add_node(
                False, node_ip_address=address, num_cpus=1, object_store_memory=1 << 30, **options
            )
    os.environ["DISTGRAPH_CACHE"] = f"{scratch}/driver"
    cluster.wait_for_nodes()
    ray.init(cluster.address, _node_ip_address=ADDRESSES[0], log_to_driver=False)


def compare(model, options, bucket, scratch, namespaces):
    import distgraph

    config = {
        "graph": {"tables": options.tables, "store": f"{scratch}/store"},
        "model": {"name": model},
        "task": TASKS[model],
        "train": {"fanout": 10, "batch_size": 1024, "steps_per_epoch": options.steps, "epochs": 2},
        "output": f"{scratch}/{model}",
    }
    alone = distgraph.train(config, *options.overrides, progress=False)["history"]
    print(f"{model}, one process: {alone[-1]['examples'] / alone[-1]['seconds']:.0f} examples/s")
    config["graph"] = {"tables": f"{bucket}/tables", "store": f"{bucket}/store"}
    config["cluster"] = {"shards": 4, "workers": 2}
    for rate in options.rates:
        limit(namespaces, rate)
        config["output"] = f"{bucket}/{model}-{rate}"
        history = distgraph.train(config, *options.overrides, progress=False)["history"]
        gap = max(abs(a["loss"] - b["loss"]) for a, b in zip(alone, history, strict=True))
        traffic = ", ".join(f"{name} {n:,.0f}" for name, n in history[-1]["traffic"].items())
        speed = history[-1]["examples"] / history[-1]["seconds"]
        print(
            f"  link {rate}: {speed:.0f} examples/s, losses within {gap:.1e}; a step: {traffic}",
            flush=True,
        )
        if gap > 1e-3:
            sys.exit("The losses differ from those of one process.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rates", nargs="+", default=["1gbit"])
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_intermixed_args()
    isolate()
    namespaces = connect_namespaces()
    with tempfile.TemporaryDirectory(prefix="dg", ignore_cleanup_errors=True) as scratch:
        os.environ.update(private_ray_environment(scratch), GLOO_SOCKET_IFNAME=LINK)
        with s3_bucket(ADDRESSES[0]) as bucket:
            import fsspec

            fsspec.filesystem("s3").put(options.tables, f"{bucket}/tables", recursive=True)
            start_ray(namespaces, scratch)
            for model in options.models:
                compare(model, options, bucket, scratch, namespaces)
        for holder in ("node0", "node1", "driver"):
            shards = {path.name for path in Path(scratch, holder).glob("*/stores/**/shards/*")}
            print(f"{holder} fetched shards {sorted(shards)}")


if __name__ == "__main__":
    main()
