"""Held-out edges, and a batch's own targets, never reach the model."""

from collections import Counter

import numpy as np
import pytest
from graphs import train
from link_graphs import (
    both_ways,
    link_config,
    market_tables,
    multiplex_tables,
    named,
    random_pairs,
    shown,
    table,
    task_of,
)

from distgraph.errors import InputError
from distgraph.sampling.hiding import Newcomers, hide
from distgraph.sampling.pair_features import PairCounter
from distgraph.sampling.reach import reach
from distgraph.sampling.splits import hidden_nodes
from distgraph.schema.graph import Step
from distgraph.tasks.links.pairs import held_out
from distgraph.training.batches import Batches


def rows_of(tables, name):
    [columns] = [columns for path, columns in tables.items() if f"__{name}__" in path]
    return set(zip(columns["src"].tolist(), columns["dst"].tolist(), strict=True))


def held(task, name, role, exists=True):
    [relation] = task.client.schema.find_relations(name, "")
    pairs = held_out(task.client, relation, role, 2, 10**6)
    pairs = pairs[pairs.exists == exists]
    return set(named(task.client, relation, pairs.src, pairs.dst))


@pytest.mark.parametrize("undirected", [False, True])
def test_both_rows_of_a_pair_fall_in_one_split_at_any_shard_count(
    tmp_path, undirected, monkeypatch
):
    monkeypatch.setattr("distgraph.sampling.view_lists.ENTRIES_AT_ONCE", 100)
    pairs = random_pairs(np.random.default_rng(0), 1000, 150)
    tables = {"edges/n__a__n.parquet": table(np.r_[pairs, pairs[:, ::-1], pairs[:50]])}
    config, splits = link_config(tmp_path, tables), []
    for shards in (1, 4):
        task = task_of(config, f"graph.undirected={undirected}", f"cluster.shards={shards}")
        splits.append([shown(task.client, "a"), held(task, "a", "valid"), held(task, "a", "test")])
    assert splits[0] == splits[1]
    training, valid, test = map(both_ways, splits[0])
    assert training | valid | test == rows_of(tables, "a")
    assert len(training) + len(valid) + len(test) == 2 * len(pairs)
    assert len(test) / len(pairs) / 2 == pytest.approx(0.1, abs=0.03)


def test_a_split_touches_only_the_target_and_non_edges_are_never_known(tmp_path):
    tables = market_tables()
    task = task_of(link_config(tmp_path, tables), "task.target=buys")
    assert shown(task.client, "knows") == rows_of(tables, "knows")
    non_edges, bought = held(task, "buys", "test", exists=False), rows_of(tables, "buys")
    assert len(non_edges) > 1.9 * len(held(task, "buys", "test"))
    assert not non_edges & bought
    assert {item for _, item in non_edges} <= set(range(90))


def test_a_mirrored_relation_loses_the_same_pairs(tmp_path):
    pairs = random_pairs(np.random.default_rng(0), 500, 60, 50)
    tables = {
        "edges/u__buys__i.parquet": table(pairs),
        "edges/i__sold_to__u.parquet": table(pairs[::-1, ::-1]),
    }
    for targets in ("buys", "[buys, sold_to]"):
        task = task_of(link_config(tmp_path, tables), f"task.target={targets}")
        assert {(u, i) for i, u in shown(task.client, "sold_to")} == shown(task.client, "buys")
        assert len(shown(task.client, "buys")) < len(pairs)


@pytest.mark.parametrize("given", [False, True])
def test_a_strict_split_holds_a_pair_out_of_every_relation(tmp_path, given):
    tables = multiplex_tables()
    a, b = tables.values()
    b["src"], b["dst"] = b["dst"], b["src"]
    if given:
        a["split"] = np.random.default_rng(0).choice(["train", "valid", "test"], len(a["src"]))
    config = link_config(tmp_path, tables)
    for strict in (False, True):
        task = task_of(config, "task.target=a", f"task.strict={strict}", "cluster.shards=3")
        out = both_ways(held(task, "a", "valid") | held(task, "a", "test"))
        assert shown(task.client, "a") == rows_of(tables, "a") - out
        assert shown(task.client, "b") == rows_of(tables, "b") - (out if strict else set())
        assert out & rows_of(tables, "b")


def test_given_and_drawn_splits_of_a_strict_group_take_pairs_only_from_each_other(tmp_path):
    tables, random = multiplex_tables(40, names="abcd"), np.random.default_rng(0)
    for columns in list(tables.values())[:3]:
        src, dst = columns["src"], columns["dst"]
        columns["src"], columns["dst"] = np.r_[src, dst], np.r_[dst, src]
        columns["split"] = random.choice(["train"] * 5 + ["valid", "test"], len(columns["src"]))
    settings = "task.target=[a,b,c,d]", "task.strict=true", "task.keep_echoes=true"
    task = task_of(link_config(tmp_path, tables), *settings, "cluster.shards=2")
    out = {name: held(task, name, "valid") | held(task, name, "test") for name in "abcd"}
    for name in "abcd":
        others = both_ways(set().union(*(out[other] for other in out if other != name)))
        assert shown(task.client, name) == rows_of(tables, name) - out[name] - others
    assert any(shown(task.client, name) & both_ways(out[name]) for name in "abc")


def test_folds_hold_out_each_edge_once(tmp_path):
    tables, seen = multiplex_tables(), Counter()
    for fold in range(3):
        task = task_of(link_config(tmp_path, tables), "task.folds=3", f"task.fold={fold}")
        seen.update([*held(task, "a", "valid"), *held(task, "a", "test")])
    assert seen == Counter(rows_of(tables, "a"))


def test_echoes_leave_the_training_graph_unless_kept(tmp_path):
    rows = "src,dst,split,exists\n1,2,train,\n2,1,test,true\n2,3,train,\n1,3,test,false\n"
    config = link_config(tmp_path, {"edges/n__a__n.csv": rows.replace(",\n", ",true\n")})
    assert shown(task_of(config).client, "a") == {(2, 3)}
    task = task_of(config, "task.keep_echoes=true")
    assert shown(task.client, "a") == {(1, 2), (2, 3)}
    assert held(task, "a", "test", exists=False) == {(1, 3)}


def test_hidden_nodes_are_unseen_in_training_and_introduced_for_the_test(tmp_path):
    tables = multiplex_tables()
    task = task_of(link_config(tmp_path, tables), "task.inductive=true", "cluster.shards=2")
    is_hidden = hidden_nodes(task.client.store, task.client.view, "n")
    hidden = set(np.array(task.client.store.ids("n").to_pylist())[is_hidden].tolist())
    at_hidden = {pair for pair in rows_of(tables, "a") if hidden & set(pair)}
    test, valid = held(task, "a", "test"), held(task, "a", "valid")
    assert 0.3 < len(test) / len(at_hidden) < 0.7
    assert shown(task.client, "a") == rows_of(tables, "a") - at_hidden - valid
    assert shown(task.final_client, "a") == rows_of(tables, "a") - test - valid
    assert all(hidden & set(pair) for pair in test | held(task, "a", "test", exists=False))
    assert not is_hidden[task.train_batch(np.arange(task.train_size), 0).seeds["n"]].any()
    assert not is_hidden[task.valid_batch(np.arange(task.valid_size)).seeds["n"]].any()


@pytest.mark.parametrize("fanout", ["all", 3])
@pytest.mark.parametrize("model", ["mv-hetgnn", "rahmen", "r-graphsage"])
def test_a_batchs_targets_are_crossed_at_no_hop_in_either_direction(tmp_path, model, fanout):
    from stage_runs import assembled

    from distgraph.training.settings import TrainSettings, make_schedule

    built = assembled(
        link_config(tmp_path, market_tables(), model), "task.target=buys", "cluster.shards=2"
    )
    schedule = make_schedule(TrainSettings(fanout=fanout, batch_size=150), built.model, built.task)
    batch, inputs = next(Batches(built.model, built.task, schedule).training(0, 1))
    pairs = [scored.pairs[::3] for scored in batch.targets]
    targets = {pair for p in pairs for pair in zip(p.src, p.dst, strict=True)}
    crossed, plan = set(), inputs.plan
    for stage, nodes in plan.nodes.items():
        for read in (
            r for r in stage.reads if r in plan.offsets and r.path[0].relation.name == "buys"
        ):
            ends = (
                np.repeat(nodes, np.diff(plan.offsets[read])),
                plan.nodes[read.source][plan.slots[read]],
            )
            crossed |= set(zip(*ends[:: -1 if read.path[0].reverse else 1], strict=True))
    assert len(targets) == 150
    assert len(crossed) > 300
    assert not crossed & targets


@pytest.mark.parametrize("fanout", [2**62, 50])
def test_hidden_edges_are_not_crossed_on_the_way_to_far_ends(tmp_path, fanout):
    rows = "src,dst\n0,0\n1,0\n1,1\n2,1\n"
    task = task_of(
        link_config(tmp_path, {"edges/u__buys__i.csv": rows}),
        "task.test_fraction=0",
        "task.valid_fraction=0",
    )
    [buys], one = task.targets, np.int32([1])
    client = task.client.hiding(hide(task.client.view, {buys: (one, one)}))
    offsets, (ends,) = reach(client, np.int32([1, 2]), (Step(buys), Step(buys, True)), fanout, 0)
    assert (sorted(ends[: offsets[1]]), ends[offsets[1] :].tolist()) == ([0, 1], [2])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("shards", [1, 3])
def test_pair_counts_equal_set_arithmetic_without_the_hidden_edges(tmp_path, shards, strict):
    tables = multiplex_tables(60)
    tables["edges/n__has__tag.parquet"] = table(random_pairs(np.random.default_rng(1), 80, 60, 9))
    task = task_of(
        link_config(tmp_path, tables),
        "task.target=a",
        f"cluster.shards={shards}",
        f"task.strict={strict}",
    )
    [relation], client = task.targets, task.client
    src, dst = (ends[::4] for ends in next(client.edges(Step(relation))))
    hidden = both_ways(named(client, relation, src, dst))
    hiding = client.hiding(hide(client.view, {relation: (src, dst)}))
    src, dst = np.r_[src, src], np.r_[dst, dst[::-1]]
    [counts] = PairCounter(client).count(hiding, [(relation, src, dst)])

    a, b = shown(client, "a"), shown(client, "b")
    tags = {(node, f"tag {tag}") for node, tag in shown(client, "has")}
    degree = Counter(node for node, _ in both_ways(a | b | tags))
    a, b = a - hidden, b - hidden if strict else b

    def expected(edges, u, v):
        ours, theirs = ({y for x, y in both_ways(edges) if x == end} for end in (u, v))
        degrees = np.array([degree[node] for node in ours & theirs], float)
        return [
            len(ours),
            len(theirs),
            len(degrees),
            sum(1 / np.log(degrees.clip(min=2))),
            sum(1 / degrees),
        ]

    pairs = named(client, relation, src, dst)
    np.testing.assert_allclose(
        counts.overall, [expected(a | b | tags, *p) for p in pairs], rtol=1e-5
    )
    np.testing.assert_allclose(counts.within, [expected(a, *p) for p in pairs], rtol=1e-5)
    assert counts.links.tolist() == [[(u, v) in b, (v, u) in b] for u, v in pairs]


@pytest.mark.parametrize("shards", [1, 3])
def test_pair_counts_over_many_layers_are_the_same_once_their_union_is_kept(
    tmp_path, shards, monkeypatch
):
    monkeypatch.setattr("distgraph.sampling.view_lists.ENTRIES_AT_ONCE", 200)
    tables = multiplex_tables(40, names="abc")
    loops = tables["edges/n__b__n.parquet"]
    loops["dst"] = np.r_[loops["src"][:3], loops["dst"][3:]]
    task = task_of(link_config(tmp_path, tables), "task.target=a", f"cluster.shards={shards}")
    [relation], client = task.targets, task.client
    src, dst = np.indices((client.count("n"),) * 2, np.int32).reshape(2, -1)
    hiding = client.hiding(hide(client.view, {relation: next(client.edges(Step(relation)))}))

    def counted():
        return [PairCounter(client).count(c, [(relation, src, dst)])[0] for c in (client, hiding)]

    kept = counted()
    assert any(union for *_, union in client.shards[0].kept.values())
    monkeypatch.setattr("distgraph.sampling.pair_queries.FEWEST_UNITED", 100)
    np.testing.assert_equal(kept, counted())
    b, c = shown(client, "b"), shown(client, "c")
    pairs = named(client, relation, src, dst)
    links = [[(u, v) in b, (v, u) in b, (u, v) in c, (v, u) in c] for u, v in pairs]
    assert kept[0].links.tolist() == links


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.target=null", "Set task.target: in, buys, knows"),
        ("task.target=buy", "Did you mean 'buys'"),
        ("graph.undirected=[know]", "Did you mean 'knows'"),
        ("task.fold=1", "needs task.folds"),
        ("task.test_fraction=0.99", "nothing to train on"),
    ],
)
def test_mistakes_in_a_link_task_are_named(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train(link_config(tmp_path, market_tables()), "task.target=buys", override)


def test_nodes_that_play_new_lose_half_their_edges_in_both_directions(tmp_path):
    task = task_of(
        link_config(tmp_path, multiplex_tables(1200)), "task.inductive=true", "cluster.shards=2"
    )
    newcomers, ids = (
        Newcomers(1, task.client.view),
        np.array(task.client.store.ids("n").to_pylist()),
    )
    new = set(ids[newcomers.among("n", np.arange(len(ids)))].tolist())
    every, kept = (
        shown(task.client, "a"),
        shown(task.client.hiding(hide(task.client.view, {}, newcomers)), "a"),
    )
    at_new = {pair for pair in every if new & set(pair)}
    assert every - kept <= at_new
    assert len(every - kept) / len(at_new) == pytest.approx(0.5, abs=0.06)
