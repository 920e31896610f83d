"""Link tasks split by time: what each period sees, and that the future changes nothing."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from graphs import embeddings_in, losses, train
from link_graphs import link_config, named, shown, task_of
from timed_graphs import rows_of, timed_tables

from distgraph import InputError
from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.inference.derived import derive, derived_reads
from distgraph.nn.group import Group
from distgraph.nn.runner import Runner
from distgraph.pipeline import prepare
from distgraph.reporting.events import ignore
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Step
from distgraph.tasks.links import timeline
from distgraph.tasks.links.pairs import held_out
from distgraph.training.batches import Batches
from distgraph.training.settings import Schedule

BUYS = "edges/user__buys__item.parquet"
CUTS = "task.target=buys", "task.valid_from=70", "task.test_from=80"
QUICK = "train.epochs=2", "task.ranked_nodes=5", "monitoring.report=false"


def firsts(table, either_way=False):
    found = {}
    for time, a, b in sorted(rows_of(table, "time", "src", "dst")):
        if not either_way or found.get((b, a), time) == time:
            found.setdefault((a, b), time)
    return found


def epoch_of(task, size):
    batches = range(-(-task.train_size // size))
    return [task.train_batch(task.pick(7, number, size), number) for number in batches]


def examples_in(task, batch):
    edges = (scored.pairs[:: 1 + task.settings.negatives] for scored in batch.targets)
    return [pair for p in edges for pair in named(task.client, p.relation, p.src, p.dst)]


@pytest.mark.parametrize("target", ["user__buys__item", "user__knows__user"])
def test_periods_hold_the_first_edges_of_their_times(tmp_path, target):
    tables = timed_tables()
    task = task_of(link_config(tmp_path, tables, "r-graphsage"), f"task.target={target}")
    first = firsts(tables[f"edges/{target}.parquet"], "knows" in target)
    valid, test = task.timeline.split.valid_from, task.timeline.split.test_from
    times = np.array(list(first.values()))
    for cut, share in ((valid, 0.15), (test, 0.1)):
        assert np.mean(times > cut) - 0.02 <= share <= np.mean(times >= cut) + 0.01
    for role, start, end in (("valid", valid, test), ("test", test, np.inf)):
        pairs = held_out(task.client, task.targets[0], role, 1, 10**6)
        found = named(task.client, pairs.relation, pairs.src, pairs.dst)
        edges = sorted(np.array(found)[pairs.exists].tolist())
        assert edges == sorted(list(pair) for pair, time in first.items() if start <= time < end)
    for name in ("user__buys__item", "user__views__item", "user__knows__user"):
        rows = rows_of(tables[f"edges/{name}.parquet"], "src", "dst", "time")
        assert shown(task.client, name) == {(a, b) for a, b, time in rows if time < valid}
        assert shown(task.final_client, name) == {(a, b) for a, b, _ in rows}
    trained = []
    for batch in epoch_of(task, 40):
        examples = examples_in(task, batch)
        own = [first[pair] for pair in examples]
        assert batch.hidden.horizon.moment == min(own) > max(own) - 30
        trained += examples
    assert sorted(trained) == sorted(pair for pair, time in first.items() if time < valid)


def test_many_edges_are_listed_a_part_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_LISTED", 200)
    tables = timed_tables()
    task, first = task_of(link_config(tmp_path, tables, "r-graphsage"), *CUTS), firsts(tables[BUYS])
    parts = []
    for number in (1, 2, 3):
        task.timeline.begin_epoch(number)
        parts.append({pair for batch in epoch_of(task, 50) for pair in examples_in(task, batch)})
    assert parts[0] == parts[2]
    assert not parts[0] & parts[1]
    early = {pair for pair, time in first.items() if time < 70}
    assert parts[0] | parts[1] <= early
    assert len(parts[0] | parts[1]) > 0.85 * len(early)


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.name=rahmen", "model.inputs=[ids,structural,motifs]", "graph.undirected=true"],
        ["model.name=gcn", "train.fanout=2", "task.negative_distribution=log-uniform"],
        ["model.name=han", "train.fanout=3"],
        ["model.name=node2vec", "model.weighted=true", "task.kind=skip-gram"],
    ],
)
def test_another_future_changes_nothing_that_is_learned(tmp_path, overrides):
    runs, exports = [], []
    for future in (1, 2):
        config = link_config(tmp_path / str(future), timed_tables(future_seed=future))
        runs.append(train(config, *CUTS, *QUICK, *overrides))
        exports.append(embeddings_in(config["output"])[1])
    assert losses(runs[0]) == losses(runs[1])
    assert [e["valid"] for e in runs[0]["history"]] == [e["valid"] for e in runs[1]["history"]]
    assert runs[0]["valid"] == runs[1]["valid"] != {}
    assert runs[0]["test"] != runs[1]["test"]
    assert np.array_equal(*exports) == ("model.name=node2vec" in overrides)


def test_a_batch_is_not_informed_by_later_training_edges(tmp_path):
    """The earliest batches of two graphs that part on day 40, through derived inputs too."""
    seen = []
    for future in (1, 2):
        tables = timed_tables(future_seed=future, future=40)
        config = link_config(tmp_path / str(future), tables, "rahmen")
        job = prepare(load_config(config, [*CUTS, "model.inputs=[ids,structural,motifs]"]), ignore)
        model, task = assemble(job.config, ShardClient(job.store), Group())
        runner = Runner(model.training_stages(), job.store, Group(), torch.device("cpu"), 0)
        for read in derived_reads(model.training_stages()):
            runner.derived[read] = derive(read, task.client, runner, 0)
        assert task.client.view.history < 40
        batch = task.train_batch(np.arange(60, 90), 0)
        prepared = Batches(model, task, Schedule.of(job.config.train)).for_inference(batch)
        assert prepared.inputs.plan.too_early
        outputs = runner.run(prepared.inputs, None).outputs
        seen.append([*outputs.values(), batch.targets[1].features])
    for ours, theirs in zip(*seen, strict=True):
        assert torch.equal(ours, theirs)


def test_the_test_is_scored_from_the_graph_before_it(tmp_path):
    """Other relations' futures differ, so only the exports may. A new user is cold."""
    scores = []
    for future in (1, 2):
        tables = timed_tables(future_seed=future)
        buys = timed_tables()[BUYS]
        kept = (buys["src"] != 5) | (buys["time"] >= 80)
        tables[BUYS] = {name: column[kept] for name, column in buys.items()}
        config = link_config(tmp_path / str(future), tables, "r-graphsage")
        metrics = train(config, *CUTS, *QUICK)
        scores.append(pq.read_table(f"{config['output']}/predictions/buys"))
    assert scores[0].equals(scores[1])
    tested = [pair for pair, time in firsts(tables[BUYS]).items() if time >= 80]
    old = [{pair[end] for pair, t in firsts(tables[BUYS]).items() if t < 80} for end in (0, 1)]
    counts = metrics["relations"]["buys"]["counts"]
    assert counts["edges"] == len(tested)
    assert counts["repeats"] == (tables[BUYS]["time"] >= 80).sum() - len(tested) > 0
    assert counts["cold_edges"] == sum(a not in old[0] or b not in old[1] for a, b in tested) > 0
    assert (
        metrics["protocol"].items() >= {"by_time": True, "valid_from": 70, "test_from": 80}.items()
    )


def test_a_resumed_run_goes_on_with_the_right_part(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_LISTED", 200)
    config, keys = link_config(tmp_path, timed_tables(), "r-gcn"), (*CUTS, *QUICK, "train.fanout=2")
    train(config, *keys, "train.epochs=1")
    resumed, straight = train(config, *keys), train(config, *keys, f"output={tmp_path}/straight")
    assert resumed["resumed_from_step"] > 0
    assert losses(resumed) == losses(straight)


def test_a_given_split_wins_unless_time_is_asked_for(tmp_path):
    tables = timed_tables()
    tables[BUYS]["split"] = np.resize(["train", "train", "valid", "test"], len(tables[BUYS]["src"]))
    config = link_config(tmp_path, tables, "r-graphsage")
    assert any("not by time" in note for note in task_of(config).notes)
    task = task_of(config, *CUTS)
    assert task.client.degrees(Step(task.targets[0])).sum() == (tables[BUYS]["time"] < 70).sum()
    assert any("always seen: item__in__shop" in note for note in task.notes)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task.target=in", "task.by_time=true"], "edges/item__in__shop has none"),
        (["task.folds=3"], "task.by_time=false"),
        (["task.test_from=2024-01-01"], "times are plain numbers"),
        (["task.valid_from=9", "task.test_from=8"], "later than"),
        (["task.valid_from=0"], "No example is earlier.*from 0.0 to 99.0"),
        (["task.test_from=50", "task.by_time=false"], "Remove them"),
    ],
)
def test_contradictions_are_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        task_of(link_config(tmp_path, timed_tables(), "gcn"), "task.target=buys", *overrides)


def test_a_mirror_without_times_is_refused(tmp_path):
    tables = timed_tables()
    tables["edges/item__sold__user.parquet"] = {
        "src": tables[BUYS]["dst"],
        "dst": tables[BUYS]["src"],
    }
    with pytest.raises(InputError, match="item__sold__user has no `time`"):
        task_of(link_config(tmp_path, tables, "gcn"), "task.target=buys")
