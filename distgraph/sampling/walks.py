"""Random walks across shards. All walkers advance together, one request a shard a step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes, key_pairs, pair_keys
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key, draws, uniforms
from distgraph.sampling.pair_queries import Linked
from distgraph.sampling.walk_steps import Stride
from distgraph.schema.graph import Metapath, Step
from distgraph.store.reader import Store

MOST_BIAS = 16
"""p and q lie within this factor of 1, which bounds the proposals that a step may need."""
ROUND_SIZE, MOST_TRIES = 1024, 32
"""A round costs about as much as this many proposals, so few walkers make several at once."""


@dataclass(frozen=True)
class Bias:
    """node2vec's weights: 1/p to go back, 1 to a neighbour of the last node, else 1/q."""

    p: float = 1.0
    q: float = 1.0
    weighted: bool = False
    """Whether to multiply by the edges' weights, in relations that have them."""

    def check(self, store: Store, paths: Sequence[Metapath]) -> None:
        if not all(1 / MOST_BIAS <= value <= MOST_BIAS for value in (self.p, self.q)):
            raise InputError(f"p and q must lie between 1/{MOST_BIAS} and {MOST_BIAS}.")
        relations = {step.relation for path in paths for step in path}
        if self.weighted and not any("weight" in store.relation_info(r).columns for r in relations):
            names = ", ".join(sorted(map(str, relations)))
            raise InputError(
                f"Weighted walks need a `weight` column, and there is none in {names}."
            )


def random_walks(
    client: ShardClient,
    starts: Nodes,
    path: Metapath,
    steps: int,
    key: int,
    bias: Bias = Bias(),
    repetitions: Array | None = None,
) -> Nodes:
    """[len(starts), steps + 1] nodes along `path`, repeated; -1 after a dead end.

    A walker is keyed by its start and repetition, so walkers that meet still go their own ways.
    By default, its repetition is the number of equal starts before it.
    """
    keys = draws(
        key, pair_keys(starts, _repetitions(starts) if repetitions is None else repetitions)
    )
    walks = np.empty((steps + 1, len(starts)), np.int32)
    walks[0] = starts
    ahead = tuple(path[position % len(path)] for position in range(steps))
    first_order = bias.p == bias.q == 1
    stride = max(1, steps) if first_order and len(client.shards) == 1 else 1
    for position in range(0, steps, stride):
        if position and not first_order:
            trail, (last, step) = (
                walks[position - 1 : position + 1],
                ahead[position - 1 : position + 1],
            )
            walks[position + 1] = _biased_step(client, last, step, trail, keys, position, bias)
        else:
            query = Stride(ahead[position : position + stride], position, bias.weighted)
            walks[position + 1 : position + 1 + stride] = client.ask(query, walks[position], keys).T
    return walks.T


def _repetitions(starts: Nodes) -> Array:
    positions = np.arange(len(starts))
    ordered, walkers = key_pairs(np.sort(pair_keys(starts, positions)))
    first = np.maximum.accumulate(positions * (np.diff(ordered, prepend=-1) > 0))
    repetitions = np.empty(len(starts), np.int64)
    repetitions[walkers] = positions - first
    return repetitions


def _biased_step(
    client: ShardClient,
    last: Step,
    step: Step,
    trail: Nodes,
    keys: Array,
    position: int,
    bias: Bias,
) -> Nodes:
    """By rejection, so that no shard needs another's neighbour lists.

    A walker takes the first proposal that it accepts, however many are made in one round.
    """
    before, here = trail
    arrived, waiting, attempt = np.full(len(here), -1, np.int32), np.flatnonzero(here >= 0), 0
    while len(waiting):
        tries = min(MOST_TRIES, 1 + ROUND_SIZE // len(waiting))
        walkers = np.repeat(waiting, tries)
        attempts = draws(position, keys[waiting, None] + attempt + np.arange(tries)).ravel()
        proposed = client.ask(Stride((step,), 0, bias.weighted), here[walkers], attempts).ravel()
        weights = np.full(len(walkers), 1 / bias.q)
        if step.end == last.end and bias.q != 1:
            weights[client.ask(Linked(last), before[walkers], proposed)] = 1
        if step.end == last.start:
            weights[proposed == before[walkers]] = 1 / bias.p
        chances = uniforms(derive_key("accept"), attempts) * max(1, 1 / bias.p, 1 / bias.q)
        accepted = ((proposed < 0) | (chances < weights)).reshape(-1, tries)
        done = accepted.any(1)
        arrived[waiting[done]] = proposed.reshape(-1, tries)[done, accepted[done].argmax(1)]
        waiting, attempt = waiting[~done], attempt + tries
    return arrived
