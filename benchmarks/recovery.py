"""Disturb one run on a Ray cluster, time each recovery, and compare with an undisturbed run.

    python benchmarks/recovery.py [FAULT ...]

The cluster is a head for the shards and two nodes for the workers, all on loopback. A recovery
lasts from the fault to the first new step. The graph is tiny, so this is the cost of restarting.
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

TESTS = str(Path(__file__).resolve().parents[1] / "tests")
sys.path.insert(0, TESTS)
from processes import descendants, ended, eventually, private_ray_environment  # noqa: E402

SILENCE = 15


class Faults:
    """Each method causes a fault, and returns words of the message that must follow it."""

    def __init__(self):
        import ray
        from ray.cluster_utils import Cluster

        self.cluster, self.nodes = Cluster(), []
        self._add(num_cpus=0, resources={"stable": 1}, include_dashboard=False)
        self.add_node(), self.add_node()
        self.cluster.wait_for_nodes()
        ray.init(self.cluster.address, log_to_driver=False, logging_level="error")

    def kill_shard(self):
        self._process("ray::ShardActor").kill()
        return "has been restarted"

    def freeze_shard(self):
        self._process("ray::ShardActor").send_signal(signal.SIGSTOP)
        return "has been restarted"

    def kill_worker(self):
        self._process("ray::RayTrainWorker").kill()
        return "Resuming from step"

    def freeze_worker(self):
        self._process("ray::RayTrainWorker").send_signal(signal.SIGSTOP)
        return "Resuming from step"

    def kill_node(self):
        self.cluster.remove_node(self.nodes.pop(), allow_graceful=False)
        return "Resuming from step"

    def drain_node(self):
        from ray._raylet import GcsClient
        from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

        deadline = int(time.time() + 120) * 1000
        GcsClient(address=self.cluster.address).drain_node(
            self.nodes.pop().node_id, DRAIN_NODE_REASON_PREEMPTION, "benchmark", deadline
        )
        return "Resuming from step"

    def add_node(self):
        self.nodes.append(self._add(num_cpus=1, resources={"spot": 1}))
        return "Resuming from step"

    def _add(self, **options):
        return self.cluster.add_node(False, object_store_memory=1 << 27, **options)

    def _process(self, title):
        return descendants(os.getpid(), title)[-1]


class Script:
    """An observer that causes the next fault whenever the run has got over the last."""

    def __init__(self, faults, names, slow):
        self.faults, self.names, self.slow = faults, list(names), slow
        self.current = self.awaited = None
        self.since, self.room, self.seen = time.monotonic(), 2, []

    def __call__(self, event):
        from distgraph.reporting.events import Began, Noted, Stepped

        match event:
            case Began("Starting workers"):
                self.room = 2
            case Noted(text):
                print(f"    {text[:200]}", flush=True)
                self.room -= "There is room for 1" in text
                self.awaited = None if self.awaited and self.awaited in text else self.awaited
            case Stepped(epoch) if epoch > 1 and not self.awaited and self.slow.exists():
                self._next()

    def _next(self):
        if self.current:
            seconds = time.monotonic() - self.since
            print(f"{self.current}: {seconds:.1f} s, workers {self.room}", flush=True)
        self.seen += descendants(os.getpid(), "ray::RayTrainWorker")
        self.seen += descendants(os.getpid(), "ray::ShardActor")
        if not self.names:
            self.slow.unlink()
            return
        self.current, self.since = self.names.pop(0), time.monotonic()
        self.awaited = getattr(self.faults, self.current)()


def main(scratch, names):
    from graphs import config_for, losses, train
    from paced_model import NAME

    from distgraph.config import load_config
    from distgraph.pipeline import run

    config = config_for(scratch, model=NAME) | {"monitoring": {}}
    config["train"] = {"fanout": 3, "batch_size": 20, "epochs": 20 * len(names), "patience": 999}
    alone = train(config, f"output={scratch}/alone")
    config["cluster"] = {"shards": 2, "workers": 2, "min_workers": 1, "silence_seconds": SILENCE}
    config["cluster"] |= {"shard_resource": "stable", "worker_resource": "spot"}
    config["cluster"] |= {"max_restarts": len(names)}
    (scratch / "slow").touch()
    faults = Faults()
    try:
        script = Script(faults, names, scratch / "slow")
        disturbed = run(load_config(config), script)
        eventually(lambda: ended(script.seen), 30)
    finally:
        sys.modules["ray"].shutdown()
        faults.cluster.shutdown()
    gap = max(abs(a - b) for a, b in zip(losses(alone), losses(disturbed), strict=True))
    print(f"Finished on {disturbed['cluster']}, with losses within {gap:.1e}")
    print(*(line for line in (scratch / "out/metrics.prom").open() if "restarts_total{" in line))
    if gap > 1e-3 or script.slow.exists():
        sys.exit("The losses differ, or the run ended before the last fault.")


if __name__ == "__main__":
    everything = ["kill_shard", "freeze_shard", "kill_worker", "freeze_worker", "kill_node"]
    everything += ["add_node", "drain_node", "add_node"]
    with tempfile.TemporaryDirectory(prefix="dg", ignore_cleanup_errors=True) as folder:
        os.environ.update(private_ray_environment(folder), PACE_FOLDER=folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [TESTS, *os.environ.get("PYTHONPATH", "").split()]
        )
        main(Path(folder), sys.argv[1:] or everything)
