"""Several tasks on one model."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from graphs import config_for, losses, train
from link_graphs import market_tables, named, shown, task_of

from distgraph.errors import InputError
from distgraph.schema.graph import Step
from distgraph.tasks.links.pairs import held_out

BUYS, KNOWS = ({"kind": "link-prediction", "target": name} for name in ("buys", "knows"))
KIND = {"kind": "node-classification", "protocols": False}
PRICE = {"kind": "node-regression", "label": "label_price", "weight": 0.5}
TAGS = {"kind": "multi-label-classification", "target": "user"}
MIXED = {"buys": BUYS, "train": KIND | {"target": "item"}, "price": PRICE, "tags": TAGS}


def labelled_market(timed=False):
    tables, items, users = market_tables(), np.arange(90), np.arange(120)
    tables["nodes/item.parquet"] = {"id": items, "label": items % 6, "label_price": items % 6 * 9.5}
    tables["nodes/user.parquet"] = {"id": users, "label": [[n % 2, 2 + n % 3] for n in users]}
    buys = tables["edges/user__buys__item.parquet"]
    tables["edges/user__views__item.parquet"] = {end: nodes[::2] for end, nodes in buys.items()}
    for name in ("buys", "views") if timed else ():
        edges = tables[f"edges/user__{name}__item.parquet"]
        edges["time"] = np.random.default_rng(0).integers(100, size=len(edges["src"]))
    return tables


def several(folder, tasks, model="r-graphsage", **options):
    config = config_for(folder, labelled_market(**options), model, "multi-task")
    config["task"]["tasks"] = tasks
    return config


def test_every_task_learns_and_early_stopping_follows_their_weighted_sum(tmp_path):
    config = several(tmp_path, MIXED | {"buys": BUYS | {"weight": 3, "pair_features": False}})
    metrics = train(config, "train.epochs=8")
    valid = [epoch["valid"] for epoch in metrics["history"]]
    select = yaml.safe_load((tmp_path / "out/config.yaml").read_text())["task"]["tasks"]["train"]
    sums = [
        v[f"train/{select['select']}"] + v["price/loss"] / 2 + v["tags/loss"] - 3 * v["buys/auc"]
        for v in valid
    ]
    assert [v["weighted_loss"] for v in valid] == pytest.approx(sums)
    assert metrics["best_epoch"] == np.argmin(sums) + 1
    best, test = valid[metrics["best_epoch"] - 1], metrics["test"]
    for name in ("buys/auc", "train/micro_f1", "price/rmse", "tags/micro_f1"):
        assert metrics["valid"][name] == pytest.approx(best[name], rel=1e-3)
    assert min(test[n] for n in ("buys/auc", "train/micro_f1", "price/r2", "tags/auc")) > 0.8
    assert test["price/r2"] == metrics["tasks"]["price"]["test"]["r2"]
    folders = {path.name for path in (tmp_path / "out/predictions").iterdir()}
    assert folders == {"buys.buys", "train.item", "price.item", "tags.user"}
    assert len(pq.read_table(tmp_path / "out/predictions/tags.user")) == 120
    assert "price/r2" in (tmp_path / "out/report.html").read_text()


def test_no_task_sees_what_another_holds_out_or_trains_on(tmp_path):
    tasks = {"kind": KIND | {"target": "item"}, "knows": KNOWS, "buys": BUYS | {"strict": True}}
    task = task_of(several(tmp_path, tasks))
    for name, losers in (("buys", ["buys", "views"]), ("knows", ["knows"])):
        alone = task_of(several(tmp_path / name, {"only": tasks[name]})).parts["only"]
        [relation], held = alone.targets, set()
        for role in ("valid", "test"):
            pairs = held_out(alone.client, relation, role, 1, 10**6)
            held |= set(
                named(alone.client, relation, pairs.src[pairs.exists], pairs.dst[pairs.exists])
            )
        assert held
        for client in (task.client, task.final_client, *(p.client for p in task.parts.values())):
            assert not any(held & shown(client, loser) for loser in losers)

    batch = task.train_batch(task.pick(0, 0, 50), 0)
    for name in ("buys", "knows"):
        pairs = batch.targets[name].batch.targets[0].pairs
        step, src, dst = Step(pairs.relation), pairs.src[::3], pairs.dst[::3]
        assert len(src)
        assert batch.hidden.covers(step, src, dst).all()
        assert batch.hidden.covers(step.back(), dst, src).all()


def test_weights_scale_each_tasks_own_loss(tmp_path):
    task = task_of(several(tmp_path, {"buys": BUYS | {"weight": 3}, "price": PRICE}))
    vectors = {"user": torch.randn(120, 16), "item": torch.randn(90, 16)}

    def terms(part, batch):
        rows = {kind: vectors[kind][nodes] for kind, nodes in batch.seeds.items()}
        return {name: total.item() for name, (total, _) in part.losses(rows, batch).items()}

    batch = task.train_batch(task.pick(0, 0, 50), 0)
    expected = {
        f"{name}/{term}": weight * value
        for name, weight in (("buys", 3), ("price", 0.5))
        for term, value in terms(task.parts[name], batch.targets[name].batch).items()
    }
    assert terms(task, batch) == pytest.approx(expected)


def test_validation_in_small_batches_reaches_each_task_whole(tmp_path):
    task = task_of(several(tmp_path, MIXED))
    vectors = {"user": torch.randn(120, 16), "item": torch.randn(90, 16)}

    @torch.no_grad()
    def validated(pieces):
        batches = map(task.valid_batch, np.array_split(np.arange(task.valid_size), pieces))
        embedded = (({k: vectors[k][n] for k, n in b.seeds.items()}, b) for b in batches)
        return task.validate(embedded)[0]

    assert validated(17) == pytest.approx(validated(1), rel=1e-4)


def test_under_a_split_by_time_a_batch_sees_only_the_past_of_all_its_examples(tmp_path):
    cuts = {"valid_from": 70, "test_from": 85}
    tasks = {"buys": BUYS | cuts, "views": BUYS | cuts | {"target": "views"}, "price": PRICE}
    task = task_of(several(tmp_path, tasks, timed=True))
    assert {client.view.before for client in (task.client, task.parts["price"].client)} == {70}
    batch = task.train_batch(task.pick(0, 0, 20), 0)
    moments = {batch.targets[name].batch.hidden.horizon.moment for name in ("buys", "views")}
    assert (len(moments), batch.hidden.horizon.moment) == (2, min(moments))
    with pytest.raises(InputError, match="split the edges differently"):
        task_of(several(tmp_path, tasks | {"buys": BUYS}, timed=True))
    with pytest.raises(InputError, match="knows cannot share its graph"):
        task_of(several(tmp_path, tasks | {"knows": KNOWS}, timed=True))


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ({}, "task.tasks is empty"),
        ({"a.b": BUYS}, "cannot be named"),
        ({"a": {"kind": "multi-task"}}, "task.tasks.a.kind cannot be"),
        ({"a": BUYS | {"wieght": 1}}, "Unknown config key task.tasks.a.wieght"),
        ({"a": BUYS | {"weight": 0}}, "task.tasks.a.weight cannot be 0"),
        ({"a": BUYS | {"inductive": True}}, "inductive hides nodes"),
        ({"a": BUYS, "b": KNOWS | {"split_seed": 1}}, "a and b split the edges differently"),
        ({"a": MIXED["train"], "b": PRICE | {"split_seed": 1}}, "item nodes that b holds out"),
        ({"a": MIXED["train"] | {"label_propagation": True}, "b": BUYS}, "would move embeddings"),
    ],
)
def test_bad_mixes_are_refused(tmp_path, tasks, cause):
    with pytest.raises(InputError, match=cause):
        task_of(several(tmp_path, tasks))


@pytest.mark.parametrize(
    ("model", "more"), [("deepwalk", {}), ("rahmen", {"walks": BUYS | {"kind": "skip-gram"}})]
)
def test_a_resumed_run_is_the_same(tmp_path, model, more):
    config = several(tmp_path, MIXED | more, model) | {"train": {"steps_per_epoch": 2}}
    config["monitoring"]["report"] = False
    straight = train(config, "train.epochs=2", f"output={tmp_path}/straight")
    train(config, "train.epochs=1")
    resumed = train(config, "train.epochs=2")
    assert (losses(resumed), resumed["test"]) == (losses(straight), straight["test"])


def test_edge_tasks_share_the_split_of_a_link_task(tmp_path):
    tables = labelled_market()
    for name in ("user__buys__item", "user__knows__user"):
        edges = tables[f"edges/{name}.parquet"]
        edges["label"] = edges["src"] % 6
    config = config_for(tmp_path, tables, "r-graphsage", "multi-task")
    config["task"]["tasks"] = {
        "buys": BUYS,
        "stars": {"kind": "edge-regression", "target": "buys"},
        "tie": {"kind": "edge-classification", "target": "knows"},
    }
    task = task_of(config)
    for name, relation in (("stars", "buys"), ("tie", "knows")):
        edges = task.parts[name].edges
        rows = np.concatenate([edges.valid, edges.test])
        held = set(named(task.client, edges.relation, edges.src[rows], edges.dst[rows]))
        assert held
        assert not held & (
            shown(task.client, relation) | shown(task.parts["buys"].client, relation)
        )
    stars, links = task.parts["stars"].edges, task.parts["buys"]
    tested = held_out(links.client, stars.relation, "test", 1, 10**6)
    assert sorted(tested.src[tested.exists]) == sorted(stars.src[stars.test])
    assert {"buys/auc", "stars/rmse", "tie/macro_f1"} <= train(config, "train.epochs=1")[
        "test"
    ].keys()


def test_nodes_split_by_time_share_a_graph_only_with_each_other(tmp_path):
    tables = labelled_market()
    tables["nodes/item.parquet"]["time"] = np.arange(90)
    config = config_for(tmp_path, tables, "r-graphsage", "multi-task")
    config["task"]["tasks"] = {"kind": MIXED["train"], "price": PRICE}
    assert train(config, "train.epochs=1")["tasks"]["price"]["protocol"]["by_time"]
    config["task"]["tasks"]["knows"] = KNOWS
    with pytest.raises(InputError, match="knows cannot share its graph"):
        task_of(config | {"output": str(tmp_path / "other")})
