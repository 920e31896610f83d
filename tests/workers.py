"""Train several configs in one torchrun, to pay for starting the workers once."""

import hashlib
import json
import os
import subprocess
import sys

from processes import free_port


def train_on_workers(count, runs):
    """`runs` holds (config, overrides). Fails if any step leaves the workers' weights unequal."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [*launcher, __file__, json.dumps(runs)]
    subprocess.run(command, check=True, timeout=600, env=os.environ | loopback)


def main():
    from graphs import train

    from distgraph.training.learner import Learner

    step = Learner.step

    def checked_step(learner, *arguments):
        result = step(learner, *arguments)
        weights = b"".join(t.numpy().tobytes() for t in learner.objective.state_dict().values())
        assert len(set(learner.group.gather(hashlib.sha256(weights).digest()))) == 1
        return result

    Learner.step = checked_step
    for config, overrides in json.loads(sys.argv[1]):
        train(config, *overrides)


if __name__ == "__main__":
    main()
