"""Nodes with a time: their edges are no earlier, and node tasks are split by it."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import config_for, embeddings_in, losses, train
from link_graphs import shown, task_of
from table_files import build
from timed_graphs import rows_of

from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.walks import random_walks
from distgraph.schema.metapaths import parse_metapath

PAPERS, YEARS = 120, 12
CUTS = "task.valid_from=8", "task.test_from=10"


def paper_tables(future_seed=0, future=YEARS):
    """Only papers have times. Those from year `future` on are drawn again."""
    year = np.arange(PAPERS) * 7 % YEARS

    def drawn(make):
        past, later = make(np.random.default_rng(0)), make(np.random.default_rng(future_seed))
        return np.where(year[:, None] < future, past, later).ravel()

    def cited(random):
        return [random.choice(np.flatnonzero(year <= own), 2) for own in year]

    paper = np.repeat(np.arange(PAPERS), 2)
    return {
        "nodes/paper.parquet": {
            "id": range(PAPERS),
            "time": year,
            "label": drawn(lambda random: random.integers(3, size=(PAPERS, 1))),
        },
        "nodes/author.parquet": {"id": range(30)},
        "edges/paper__cites__paper.parquet": {"src": paper, "dst": drawn(cited)},
        "edges/paper__by__author.parquet": {
            "src": paper,
            "dst": drawn(lambda random: random.integers(30, size=(PAPERS, 2))),
        },
    }


def test_no_message_comes_from_after_the_node_it_reaches(tmp_path):
    tables = paper_tables()
    year = tables["nodes/paper.parquet"]["time"]
    task = task_of(config_for(tmp_path, tables, "r-graphsage"), *CUTS)
    assert task.client.store.node_info("paper").features is None
    assert [set(year[nodes]) for nodes in task.split] == [set(range(8)), {8, 9}, {10, 11}]
    written = set(rows_of(tables["edges/paper__by__author.parquet"], "src", "dst"))
    assert shown(task.client, "by") == {pair for pair in written if year[pair[0]] < 8}
    batches = [task.train_batch(task.pick(0, number, 25), 0) for number in range(4)]
    for batch in [*batches, task.valid_batch(np.arange(task.valid_size))]:
        client = task.client.hiding(batch.hidden)
        for seed in batch.seeds["paper"][::4]:
            reached = {"paper": {seed}, "author": set()}
            for hop in range(3):
                before = {kind: np.array(sorted(n), np.int32) for kind, n in reached.items()}
                for kind, nodes in before.items():
                    for step in client.schema.steps_from(kind):
                        reached[step.end] |= set(client.ask(Neighbours(step), nodes).columns[0])
                assert hop or reached["author"] == {b for a, b in written if a == seed}
            assert year[list(reached["paper"])].max() == year[seed]


def test_walks_meet_each_node_as_it_arrived_on_any_layout(tmp_path):
    tables, walks = paper_tables(), []
    year, papers = tables["nodes/paper.parquet"]["time"], np.arange(PAPERS, dtype=np.int32)
    for shards in (1, 3):
        client = ShardClient(build(tmp_path, tables, shards))
        client = client.hiding(Hidden(horizon=Horizon(4, arrivals=True)))
        path = parse_metapath("paper-author-paper", client.schema)
        walks.append(random_walks(client, papers, path, 2, 0))
    assert np.array_equal(*walks)
    assert (walks[0][:, 1] >= 0).all()
    ends = walks[0][:, 2]
    assert set(year[ends[ends >= 0]]) == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", ["node-classification", "node-regression"])
def test_later_nodes_change_neither_training_nor_earlier_predictions(tmp_path, kind):
    runs, exports = [], []
    for future in (1, 2):
        tables = paper_tables(future, future=11)
        config = config_for(tmp_path / str(future), tables, "r-graphsage", kind)
        metrics = train(config, *CUTS, "train.epochs=2", "monitoring.report=false")
        found = pq.read_table(f"{config['output']}/predictions/paper").sort_by("id")
        judged = np.isin(tables["nodes/paper.parquet"]["time"], [8, 9, 10])
        runs.append((losses(metrics), metrics["valid"], found.filter(judged).to_pydict()))
        exports.append(embeddings_in(config["output"], "paper")[1][judged])
    assert runs[0] == runs[1]
    assert not np.allclose(*exports)
    assert metrics["protocol"]["test_from"] == 10
