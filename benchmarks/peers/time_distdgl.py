"""Time R-GraphSAGE on DistDGL's two servers and two trainers: python time_distdgl.py TABLES train.

Needs environment-dgl.yml and `unshare`. Each of the two "machines" is a mount namespace with a
/dev/shm of its own. PARTS in the environment names a folder from `time_dgl.py TABLES partition
--keep`, since that environment has no METIS. DistDGL has no passwords: run it without a network.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import timing as T  # first: it sets the thread limits

import time_dgl

import dgl
import torch
import torch.distributed as dist
from dgl.distributed import DistEmbedding, DistGraph, rpc_client
from torch import nn

MACHINES = 2


def normal(shape, dtype):
    return torch.randn(shape, dtype=dtype)


def train(tables, route):
    machine = int(os.environ["DGL_SERVER_ID"])
    rpc_client.get_local_machine_id = lambda _: machine  # it would go by the address
    dgl.distributed.initialize(os.environ["DGL_IP_CONFIG"])  # a server stays in here
    dist.init_process_group("gloo", os.environ["MEETING"], rank=machine, world_size=MACHINES)
    graph = DistGraph("graph")
    data = graph.nodes["paper"].data
    seeds = dgl.distributed.node_split(data["train"], graph.get_partition_book(), ntype="paper")
    tables = {
        t: DistEmbedding(
            graph.num_nodes(t),
            T.HIDDEN,
            t,
            normal,
            graph.get_node_partition_policy(t),
        )
        for t in graph.ntypes
        if t != "paper"
    }
    model = time_dgl.Sage(graph, "paper", data["features"].shape[1], classes=64)
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    sampler = dgl.dataloading.NeighborSampler(T.TRAIN_FANOUTS)
    batches = dgl.dataloading.DistNodeDataLoader(
        graph, {"paper": seeds}, sampler, batch_size=T.BATCH // MACHINES, shuffle=True
    )

    def forward(batch):
        inputs, seeds, blocks = batch
        x = {t: data["features"][i] if t == "paper" else tables[t](i) for t, i in inputs.items()}
        return model(blocks, x), data["label"][seeds["paper"]], 0

    sparse = dgl.distributed.optim.SparseAdam(list(tables.values()), lr=0.01)
    result = T.time_training(model, sparse, forward, batches)
    return {
        "units_per_wall_s": MACHINES * result["units_per_wall_s"],
        "last_loss": result["last_loss"],
    }


def launch():
    own = shlex.join([sys.executable, *sys.argv])
    script = (
        f"mount -t tmpfs none /dev/shm; DGL_ROLE=server {own} >&2 & DGL_ROLE=client {own}; wait"
    )
    with tempfile.TemporaryDirectory() as folder:
        addresses = Path(folder, "addresses")
        addresses.write_text("".join(f"127.0.0.1 {30050 + 10 * n}\n" for n in range(MACHINES)))
        settings = os.environ | {
            "DGL_DIST_MODE": "distributed",
            "DGL_NUM_SERVER": "1",
            "DGL_NUM_CLIENT": str(MACHINES),
            "DGL_IP_CONFIG": str(addresses),
            "DGL_CONF_PATH": f"{os.environ['PARTS']}/graph.json",
            "MEETING": f"file://{folder}/meeting",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        machines = [
            subprocess.Popen(
                ["unshare", "--map-root-user", "--mount", "sh", "-c", script],
                env=settings | {"DGL_SERVER_ID": str(n)},
                stdout=subprocess.DEVNULL if n else None,
            )
            for n in range(MACHINES)
        ]
        sys.exit(max(machine.wait() for machine in machines))


if __name__ == "__main__":
    if "DGL_ROLE" not in os.environ:
        launch()
    T.main(f"distdgl {dgl.__version__}", {"train": (train, ["dataloader"])})
