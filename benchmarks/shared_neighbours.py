"""Would sharing neighbours across a batch reach a score sooner? It is tried here, not shipped.

    python benchmarks/shared_neighbours.py CONFIG [KEY=VALUE ...] --metric auc --target 0.95

Every node takes the neighbours with the smallest random numbers, which the whole batch shares.
Each sample stays uniform, and more of them coincide.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext
from itertools import islice
from statistics import mean
from unittest import mock

import numba
import numpy as np
import torch

from distgraph.allocator import keep_freed_memory
from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.inference.derived import derive, derived_reads
from distgraph.nn.group import Group
from distgraph.nn.runner import Runner
from distgraph.pipeline import open_store, resolve
from distgraph.reporting.monitor import Monitor
from distgraph.sampling import planner, queries
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import uniform
from distgraph.sampling.neighbours import sample_neighbours
from distgraph.training.batches import Batches
from distgraph.training.learner import Learner
from distgraph.training.settings import Schedule

LONGEST = {"independent": 0, "shared up to 200 neighbours": 200, "shared": 2**31}
"""A shared draw reads the whole list, so longer ones may be left to independent draws."""


@numba.njit(nogil=True)
def redraw(offsets, neighbours, rows, bounds, drawn, key, longest):
    for i, row in enumerate(rows):
        own, chosen = neighbours[offsets[row] : offsets[row + 1]], drawn[bounds[i] : bounds[i + 1]]
        if len(chosen) < len(own) <= longest:
            least, worst = np.ones(len(chosen)), 0
            for neighbour in own:
                number = uniform(key, neighbour)
                if number < least[worst]:
                    least[worst], chosen[worst] = number, neighbour
                    worst = least.argmax()


def sharing(longest):
    def sample(lists, rows, nodes, fanout, key):
        drawn = sample_neighbours(lists, rows, nodes, fanout, key)
        redraw(lists.offsets, lists.columns[0], rows, drawn.offsets, drawn.columns[0], key, longest)
        return drawn

    return mock.patch.object(queries, "sample_neighbours", sample)


def trial(config, client, longest, options):
    """Steps and seconds of training to the target, and the vectors that a step computes."""
    model, task = assemble(config, client, Group())
    schedule, stages = Schedule.of(config.train), model.training_stages()
    runner = Runner(
        [*stages, *task.stages], client.store, Group(), torch.device("cpu"), schedule.seed
    )
    for read in derived_reads(stages):
        runner.derived[read] = derive(read, task.client, runner, schedule.seed)
    for table in runner.tables.values():
        table.moments.fill(0)  # touched before the clock starts
    learner, batches = (
        Learner(model, task, runner, schedule, Monitor()),
        Batches(model, task, schedule),
    )
    valid, seconds, rows = list(islice(batches.validation(), 4)), 0, []
    one_key = (
        mock.patch.object(planner, "derive_key", lambda key, *_: key) if longest else nullcontext()
    )
    for step in range(options.most):
        started = time.process_time()
        with one_key, sharing(longest) if longest else nullcontext():
            prepared = batches.train_batch(step)
        learner.step(prepared, 1, step)
        seconds += time.process_time() - started
        rows.append(sum(map(len, prepared.inputs.plan.nodes.values())))
        if (step + 1) % options.every == 0 and (
            learner.validate(valid)[0][options.metric] >= options.target
        ):
            break
    return step + 1, seconds, mean(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--metric", default="micro_f1")
    parser.add_argument("--target", type=float, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--every", type=int, default=2, help="steps between validations")
    parser.add_argument("--most", type=int, default=300, help="steps, after which a trial gives up")
    options, found = parser.parse_args(), {name: [] for name in LONGEST}
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as output:
        for seed in [0, *range(options.seeds)]:  # the first compiles
            keys = [*options.overrides, f"train.seed={seed}", f"output={output}"]
            config = load_config(options.config, [*keys, "cluster.shards=1"])
            client = ShardClient(open_store(config))
            for name, longest in LONGEST.items():
                found[name].append(trial(resolve(config, client), client, longest, options))
    for name, trials in found.items():
        steps, seconds, rows = map(mean, zip(*trials[1:], strict=True))
        print(f"{name:28} {steps:6.1f} steps {seconds:6.2f} s {rows:9,.0f} vectors a step")


if __name__ == "__main__":
    main()
