"""Rank test edges against the whole catalogue: every node that could be their dst."""

from collections import defaultdict

import numpy as np

from distgraph.arrays import Array, Nodes, chunks, pair_keys
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.queries import Neighbours
from distgraph.schema.graph import Relation
from distgraph.tasks.base import Scores
from distgraph.tasks.links.judges import MODEL, PAIRS_AT_ONCE, Judges, Verdicts, join_verdicts
from distgraph.tasks.links.metrics import rank_metrics, rank_sums
from distgraph.tasks.links.pairs import Pairs, joined, known_steps

USUAL_PAIRS, FEWEST_NODES, MOST_PAIRS = 10_000_000, 50, 200_000_000
HELD_AT_ONCE = 1 << 20
"""Scores that a worker holds for each judge, unless a single node's are more."""


def default_ranked_nodes(catalogue: int, relations: int) -> int:
    """For each relation. Zero where even FEWEST_NODES would take MOST_PAIRS."""
    nodes = max(FEWEST_NODES, USUAL_PAIRS // max(1, catalogue))
    return -(-nodes // relations) if nodes * catalogue <= MOST_PAIRS else 0


def rank_edges(
    judges: Judges, edges: Pairs, cold: Array, most: int, k: int
) -> tuple[dict[str, Scores], int]:
    """Metrics by judge, and the model's for "warm" and "cold" edges, over the edges of up to
    `most` source nodes; and how many nodes that was. Collective."""
    relation, group = edges.relation, judges.group
    if relation in judges.client.view.undirected:
        edges, cold = (
            joined([edges, Pairs(relation, edges.dst, edges.src, edges.exists)]),
            np.tile(cold, 2),
        )
    distinct = np.unique(pair_keys(edges.src, edges.dst), return_index=True)[1]
    edges, cold = edges[distinct], cold[distinct]
    queries = keyed_subset(np.unique(edges.src), most, "ranked")
    at_once = max(1, HELD_AT_ONCE // max(1, judges.client.count(relation.dst)))
    sums: dict[str, list[Array]] = defaultdict(list)
    for piece in chunks(queries, at_once * group.size) if len(queries) else ():
        mine = group.share(piece)
        verdicts = _against_catalogue(judges, relation, mine, at_once)
        for row, known in enumerate(_known(judges.client, relation, mine)):
            own = slice(*np.searchsorted(edges.src, [mine[row], mine[row] + 1]))
            found, rivals = edges.dst[own], np.flatnonzero(~known)
            cases = {name: (scores[row], found) for name, scores in verdicts.items()}
            cases["warm"] = verdicts[MODEL][row], found[~cold[own]]
            cases["cold"] = verdicts[MODEL][row], found[cold[own]]
            for name, (scores, wanted) in cases.items():
                if len(wanted):
                    sums[name].append(rank_sums(scores[wanted], scores[rivals], k))
    totals: dict[str, Array] = defaultdict(lambda: np.zeros(()))
    for part in group.gather({name: np.sum(each, axis=0) for name, each in sums.items()}):
        for name, values in part.items():
            totals[name] = totals[name] + values
    return {name: rank_metrics(total, k) for name, total in totals.items()}, len(queries)


def _against_catalogue(judges: Judges, relation: Relation, nodes: Nodes, most: int) -> Verdicts:
    """[nodes, catalogue] by judge. The pieces depend on `most`, which all workers share."""
    catalogue = np.arange(judges.client.count(relation.dst), dtype=np.int32)
    pieces = [
        judges.score(relation, np.tile(nodes, len(part)), np.repeat(part, len(nodes)))
        for part in chunks(catalogue, max(1, PAIRS_AT_ONCE // most))
    ]
    shape = len(catalogue), len(nodes)
    return {name: scores.reshape(shape).T.copy() for name, scores in join_verdicts(pieces).items()}


def _known(client: ShardClient, relation: Relation, nodes: Nodes) -> Array:
    """[nodes, catalogue]: edges of any split, and the node itself."""
    known, rows = (
        np.zeros((len(nodes), client.count(relation.dst)), np.bool_),
        np.arange(len(nodes)),
    )
    for step in known_steps(relation):
        offsets, (neighbours,) = client.as_stored().ask(Neighbours(step), nodes)
        known[np.repeat(rows, np.diff(offsets)), neighbours] = True
    if relation.src == relation.dst:
        known[rows, nodes] = True
    return known
