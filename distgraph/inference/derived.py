"""Inputs that are computed once from the training graph: structural features and motifs."""

from functools import partial

import numpy as np
import torch

from distgraph.arrays import Floats, chunks
from distgraph.errors import InputError
from distgraph.inference.layerwise import LayerWise
from distgraph.nn.affine import product
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.rows import NodeRows, owned_nodes, take_rows
from distgraph.nn.runner import Runner
from distgraph.nn.table import random_rows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key, hash_ids
from distgraph.sampling.motifs import MOTIFS, count_motifs
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.stages import Along, Derived, Own, Stage, needed_stages
from distgraph.schema.graph import Step
from distgraph.store.buffers import to_arrow

SMOOTHINGS, ROWS_AT_ONCE = 15, 4096
MOST_MOTIF_EDGES = 100_000_000
"""Motifs are counted on each worker, with one whole relation in memory at a time."""


def derived_reads(outputs: list[Stage]) -> list[Derived]:
    stages = needed_stages(outputs)
    return list(dict.fromkeys(r for stage in stages for r in stage.reads if isinstance(r, Derived)))


def check_derivable(reads: list[Derived], client: ShardClient) -> None:
    largest = max(client.store.manifest.relations, key=lambda info: info.count)
    if largest.count > MOST_MOTIF_EDGES and any(read.kind == "motifs" for read in reads):
        raise InputError(
            f"Motifs can be counted in relations of up to {MOST_MOTIF_EDGES:,} edges, and "
            f"{largest.relation} has {largest.count:,}. Remove motifs from model.inputs."
        )


def derive(read: Derived, client: ShardClient, runner: Runner, seed: int) -> dict[str, NodeRows]:
    """By node type. Collective."""
    before = None if client.view.before is None else client.view.history
    client = client.viewing(before=before, weighted=frozenset())
    if read.kind == "motifs":
        rows = _motifs(client, runner)
    else:
        rows = _structural(client, runner, read.width, seed)
    return {kind: NodeRows(client.count(kind), rows[kind], runner.group) for kind in rows}


def _motifs(client: ShardClient, runner: Runner) -> dict[str, Floats]:
    """Nine counts for each relation, scaled to unit length."""
    schema = client.schema
    owned = {kind: owned_nodes(client.count(kind), runner.group) for kind in schema.node_types}
    shape = len(schema.relations), len(MOTIFS)
    rows = {kind: np.zeros((len(nodes), *shape), np.float32) for kind, nodes in owned.items()}
    for number, relation in enumerate(schema.relations):
        src, dst = map(np.concatenate, zip(*client.edges(Step(relation)), strict=True))
        first = {relation.src: 0}
        first.setdefault(relation.dst, client.count(relation.src))
        size = first[relation.dst] + client.count(relation.dst)
        counts = count_motifs(src, dst.astype(np.int64) + first[relation.dst], size)
        for kind, start in first.items():
            rows[kind][:, number] = unit_rows(counts[start + owned[kind]])
    return {kind: block.reshape(len(block), shape[0] * shape[1]) for kind, block in rows.items()}


def _structural(client: ShardClient, runner: Runner, width: int, seed: int) -> dict[str, Floats]:
    """Random vectors, averaged over neighbours again and again and kept orthogonal.

    They approach the graph's smoothest eigenvectors, so that nearby nodes get similar rows.
    """
    group, kinds = runner.group, client.schema.node_types
    owned = {kind: owned_nodes(client.count(kind), group) for kind in kinds}
    # Keyed by id, so that a graph that has changed a little gets nearly the same axes.
    hashes = {kind: hash_ids(client.store.ids(kind).take(to_arrow(owned[kind]))) for kind in kinds}
    rows = {k: random_rows(hashes[k], width, 1, derive_key(seed, "structural", k)) for k in kinds}

    whitening = torch.eye(width)

    def current(kind: str, context: Context) -> torch.Tensor:
        own = take_rows(rows[kind], context.nodes // group.size)
        return product(torch.from_numpy(own), whitening)

    before = {kind: Stage(kind, kind, (), partial(current, kind), width) for kind in kinds}
    smoothed = {
        kind: Stage(
            f"smoothed/{kind}",
            kind,
            (
                Own(before[kind]),
                *(Along((s,), before[s.end]) for s in client.schema.steps_from(kind)),
            ),
            _smooth,
        )
        for kind in kinds
    }
    for _ in range(SMOOTHINGS):
        averaged = LayerWise(client, runner, ALL, 0).embed(smoothed)
        rows = {kind: part.local for kind, part in averaged.items()}
        parts = (p.astype(np.float64) for own in rows.values() for p in chunks(own, ROWS_AT_ONCE))
        values, vectors = np.linalg.eigh(group.sum(np.asarray(sum(p.T @ p for p in parts))))
        # The symmetric inverse root is unique, so every layout gets the same rows. A graph with
        # fewer nodes than columns has null directions, which are dropped.
        scales = np.where(values > 1e-9 * values[-1], values.clip(min=1e-30) ** -0.5, 0)
        whitening = torch.from_numpy(vectors * scales @ vectors.T).float()
    for part in (part for own in rows.values() for part in chunks(own, ROWS_AT_ONCE)):
        part[:] = unit_rows(part @ whitening.numpy()) * np.float32(width**0.5)
    return rows


def _smooth(_context: Context, own: torch.Tensor, *around: Neighbourhood) -> torch.Tensor:
    """Half a node's own row, so that a bipartite graph does not oscillate. Zero if isolated."""
    counts = [torch.from_numpy(np.diff(near.links.offsets)).to(own)[:, None] for near in around]
    degree = sum(counts, own.new_zeros((len(own), 1)))
    total = own * (degree.clamp(max=1) / 2)
    for near, count in zip(around, counts, strict=True):
        total.addcmul_(near.mean(), count / degree.clamp(min=1) / 2)
    return total


def unit_rows(rows: Floats) -> Floats:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-20)
