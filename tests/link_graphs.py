"""Generated graphs for link tasks, and the edges that a client shows, by the users' ids."""

import numpy as np
from graphs import config_for

from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.nn.group import Group
from distgraph.pipeline import prepare
from distgraph.reporting.events import ignore
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Step


def random_pairs(random, count, sources, targets=None, communities=1):
    """Distinct pairs inside communities. Within one type, src < dst."""
    src = random.integers(sources, size=count)
    dst = random.integers((targets or sources) // communities, size=count)
    pairs = np.stack([src, dst * communities + src % communities], axis=1)
    if targets is None:
        pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
    return np.unique(pairs, axis=0)


def table(pairs, **columns):
    return {"src": pairs[:, 0], "dst": pairs[:, 1], **columns}


def multiplex_tables(nodes=120, seed=0, names="ab"):
    """Layers that are each a sample of the same pairs, in six communities."""
    random = np.random.default_rng(seed)
    pairs = random_pairs(random, 5 * nodes, nodes, communities=6)
    return {
        f"edges/n__{name}__n.parquet": table(pairs[random.random(len(pairs)) < 0.7])
        for name in names
    }


def market_tables(seed=0):
    random = np.random.default_rng(seed)
    return {
        "edges/user__buys__item.parquet": table(random_pairs(random, 900, 120, 90, communities=6)),
        "edges/user__knows__user.parquet": table(random_pairs(random, 200, 120, communities=6)),
        "edges/item__in__shop.parquet": table(random_pairs(random, 100, 90, 12, communities=6)),
    }


def link_config(folder, tables, model="rahmen", kind="link-prediction"):
    return config_for(folder, tables, model, kind)


def task_of(config, *overrides):
    job = prepare(load_config(config, overrides), ignore)
    return assemble(job.config, ShardClient(job.store), Group())[1]


def named(client, relation, src, dst):
    ids = [np.array(client.store.ids(kind).to_pylist()) for kind in (relation.src, relation.dst)]
    return list(zip(ids[0][src].tolist(), ids[1][dst].tolist(), strict=True))


def shown(client, name):
    """A relation's edges as the client shows them, checking that both directions agree."""
    [relation] = client.schema.find_relations(name, "")
    forward = [p for a, b in client.edges(Step(relation)) for p in named(client, relation, a, b)]
    back = [p for b, a in client.edges(Step(relation, True)) for p in named(client, relation, a, b)]
    assert sorted(forward) == sorted(back)
    return set(forward)


def both_ways(pairs):
    return {*pairs, *((b, a) for a, b in pairs)}
