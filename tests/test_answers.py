"""predict, recommend and explain, against training's exports and brute force."""

import csv
import shutil
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import typer
from graphs import config_for, shop_tables, train
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import market_tables, multiplex_tables, random_pairs, table
from table_files import snapshot
from typer.testing import CliRunner

import distgraph
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.inference.derived import derive
from distgraph.inference.layerwise import LayerWise
from distgraph.sampling.client import ShardClient
from distgraph.sampling.neighbours import ALL
from distgraph.serving import commands, recommending, removal
from distgraph.serving.heads import named_heads
from distgraph.serving.ranking import index, ranker
from distgraph.serving.writing import write_tables
from distgraph.store.reader import Store
from distgraph.tasks.links.judges import MODEL, Judges

QUICK = ["train.epochs=3", "monitoring.report=false"]
LINKS = "link-prediction"


def trained(folder, tables, model, kind, *overrides):
    config = config_for(folder, tables, model, kind)
    ranks = ["task.ranked_nodes=0"] * (kind in (LINKS, "skip-gram"))
    train(config, *QUICK, *ranks, *overrides)
    return distgraph.load(folder / "out")


def three_layers(nodes=90):
    """Every layer keeps all nodes, so that a store without one numbers them alike."""
    random = np.random.default_rng(0)
    pairs = random_pairs(random, 4 * nodes, nodes, communities=3)
    layers = {
        f"edges/n__{n}__n.parquet": table(pairs[random.random(len(pairs)) < 0.6]) for n in "abc"
    }
    return layers | {"nodes/n.parquet": {"id": np.arange(nodes)}}


@pytest.fixture(scope="module")
def genes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genes")
    inputs = "model.inputs=[ids, motifs]"
    return folder, trained(folder, three_layers(), "rahmen", LINKS, "graph.undirected=true", inputs)


def rows(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def edges_of(tables):
    """By relation, with both directions within one type."""
    edges = {}
    for file, columns in tables.items():
        if file.startswith("edges/"):
            src, name, dst = file[6:-8].split("__")
            pairs = set(
                zip(*(np.asarray(columns[e]).tolist() for e in ("src", "dst")), strict=True)
            )
            edges[name] = pairs | {pair[::-1] for pair in pairs if src == dst}
    return edges


def all_scores(run, tables, name):
    """Every pair that is no loop and no edge, through the evaluation's own scorer."""
    store = run._trained.store
    [relation] = store.schema.find_relations(name, "")
    src, dst = (store.ids(kind).to_pylist() for kind in (relation.src, relation.dst))
    known, one_type = edges_of(tables)[name], relation.src == relation.dst
    pairs = [(a, b) for a in src for b in dst if (a, b) not in known and not (one_type and a == b)]
    scores = run.predict(pairs=pairs, relation=name)["score"].to_pylist()
    return dict(zip(pairs, scores, strict=True))


def check_top(found, scores, k, by):
    wanted = defaultdict(list)
    for pair, score in scores.items():
        wanted[pair[by]].append(score)
    got = defaultdict(list)
    for src, dst, rank, score in rows(found, "src", "dst", "rank", "score"):
        assert score == pytest.approx(scores[src, dst], abs=2e-4)
        got[(src, dst)[by]].append(score)
        assert rank == len(got[(src, dst)[by]])
    assert len(set(rows(found, "src", "dst"))) == len(found)
    assert got.keys() == wanted.keys()
    for node, own in got.items():
        assert own == pytest.approx(sorted(wanted[node], reverse=True)[:k], abs=2e-4)


def scramble(run, seed=0):
    """A network that is far from its start, and not monotonic in anything."""
    generator = torch.Generator().manual_seed(seed)
    for _, head in named_heads(run._trained.task):
        for weight in head.scorer.by_relation.parameters():
            weight += 0.4 * torch.randn(weight.shape, generator=generator)


def ask(*arguments):
    app = typer.Typer()
    commands.register(app)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_csv(file):
    with file.open(newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text))


def test_the_test_pairs_get_the_scores_that_training_exported(genes):
    folder, run = genes
    exported = pq.read_table(folder / "out/predictions/b")
    scored = run.predict(pairs=folder / "out/predictions/b", relation="b")
    assert rows(scored, "src", "dst", "known") == rows(exported, "src", "dst", "exists")
    np.testing.assert_allclose(scored["score"], exported["score"], atol=1e-5)


def timed_layers():
    random = np.random.default_rng(1)
    return {n: t | {"time": random.random(len(t["src"]))} for n, t in multiplex_tables(60).items()}


@pytest.mark.parametrize(
    ("tables", "model", "kind", "name", "overrides"),
    [
        (multiplex_tables(60), "rahmen", LINKS, "a", ["task.inductive=true"]),
        (timed_layers(), "r-gcn", LINKS, "b", ["task.by_time=true", "graph.undirected=[a]"]),
        (market_tables(), "r-graphsage", LINKS, "buys", ["task.similarity=distmult"]),
        (market_tables(), "deepwalk", "skip-gram", "buys", []),
        (
            multiplex_tables(60),
            "gcn",
            LINKS,
            "a",
            ["task.pair_features=false", "task.similarity=dot"],
        ),
    ],
)
def test_exact_is_the_trained_scorers_top_k(
    tmp_path, monkeypatch, tables, model, kind, name, overrides
):
    monkeypatch.setattr(ranker, "FEWEST_ITEMS", 7)
    monkeypatch.setattr(recommending, "MOST_NODES", 50)
    run = trained(tmp_path, tables, model, kind, f"task.target={name}", *overrides)
    scramble(run)
    scores = all_scores(run, tables, name)
    check_top(run.recommend(k=5, each=True), scores, 5, by=0)
    check_top(run.recommend(k=200, each=True, reverse=True), scores, 200, by=1)
    best = run.recommend(k=20)["score"].to_pylist()
    assert best == pytest.approx(sorted(scores.values(), reverse=True)[:20], abs=2e-4)


def test_the_best_pairs_overall_are_new_and_flag_other_relations(genes, threads):
    _, run = genes
    tables = three_layers()
    edges = edges_of(tables)
    scores = {
        (a, n, b): s for n in "abc" for (a, b), s in all_scores(run, tables, n).items() if a < b
    }
    best = run.recommend(k=30)
    assert rows(best, "src", "relation", "dst") == sorted(scores, key=scores.get, reverse=True)[:30]
    for src, dst, known_in in rows(best, "src", "dst", "known_in"):
        assert known_in == [name for name in "abc" if (src, dst) in edges[name]]
    assert any(best["known_in"].to_pylist())
    nowhere = {
        key: s for key, s in scores.items() if all(key[::2] not in e for e in edges.values())
    }
    novel = run.recommend(k=30, novel=True)
    assert rows(novel, "src", "relation", "dst") == sorted(nowhere, key=nowhere.get)[:-31:-1]
    some = run.recommend([7, 3], k=2)
    assert rows(some, "src", "relation") == [(n, r) for n in (7, 3) for r in "aabbcc"]
    one_thread = run.recommend(each=True)
    threads(3)
    assert run.recommend(each=True) == one_thread
    assert len(run.recommend([])) == len(run.recommend([], explain=True)) == 0


def test_an_index_keeps_the_pairs_that_only_the_pair_features_favour(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "FEWEST_ITEMS", 100)
    monkeypatch.setattr(index, "POINTS_PER_LIST", 39)
    run = trained(tmp_path, multiplex_tables(1200), "rahmen", LINKS, "task.target=a")
    exact, close = (run.recommend(each=True, approximate=a) for a in (False, True))
    assert exact.schema.metadata[b"ranking"] == b"exact"
    assert close.schema.metadata[b"ranking"] == b"approximate"
    truth, found = (set(rows(t, "src", "dst")) for t in (exact, close))
    assert len(found) == len(truth)
    assert len(found & truth) >= 0.95 * len(truth)
    flagged = {(a, b) for a, b, other in rows(exact, "src", "dst", "known_in") if other}
    assert flagged
    assert flagged <= found
    np.testing.assert_allclose(run.predict(pairs=close)["score"], close["score"], atol=2e-4)


def without_relation(folder, run, tables, name):
    """The run's model on a store built from tables in which that relation has no rows."""
    emptied = {
        file: {c: np.asarray(v)[:0] for c, v in columns.items()}
        if f"__{name}__" in file
        else columns
        for file, columns in tables.items()
    }
    whole = run._trained
    for kind in whole.store.schema.node_types:
        emptied.setdefault(f"nodes/{kind}.parquet", {"id": whole.store.ids(kind).to_pylist()})
    distgraph.build(config_for(folder / name, emptied)["graph"]["tables"], folder / name / "store")
    client = ShardClient(Store(Place.at(folder / name / "store")))
    client = client.viewing(**vars(whole.task.final_client.view))
    runner = distgraph.load(folder / "out")._trained.runner
    stages = whole.model.embeddings
    runner.derived = {read: derive(read, client, runner, 0) for read in whole.runner.derived}
    return client, LayerWise(client, runner, ALL, 0).embed(stages)


def test_a_pairs_explanation_is_the_score_on_a_store_without_each_relation(genes, monkeypatch):
    monkeypatch.setattr(removal, "NODES_AT_ONCE", 16)
    folder, run = genes
    explained, edges = run.recommend(k=6, explain=True, reasons=None), edges_of(three_layers())
    [(_, head)] = named_heads(run._trained.task)
    judges = {
        n: Judges(*without_relation(folder, run, three_layers(), n), head.scorer) for n in "abc"
    }
    assert len(explained) == 18
    for row in explained.to_pylist():
        [relation] = head.client.schema.find_relations(row["relation"], "")
        src, dst = (np.array([row[end]], np.int32) for end in ("src", "dst"))
        [score] = judges[row["removed"]].score(relation, src, dst)[MODEL]
        assert row["score"] - row["contribution"] == pytest.approx(score, abs=2e-4)
        for other in map(int, row["neighbours"]):
            touches = [(row[end], other) in edges[row["removed"]] for end in ("src", "dst")]
            assert all(touches) if row["shared"] else any(touches)
    assert (np.diff(np.reshape(explained["contribution"], (6, 3))) <= 0).all()
    assert max(explained["shared"].to_pylist()) > 0


def test_attention_is_that_of_the_export(genes):
    folder, run = genes
    sample = pq.read_table(folder / "out/attention/sample.parquet").to_pylist()
    own = [r["weights"] for r in sample if (r["stage"], r["output"]) == ("layer2/n", "b")]
    found = dict(rows(run.explain(pairs=[(4, 10, "b")]), "removed", "attention"))
    assert [found[n] for n in "abc"] == pytest.approx(np.mean([own[4], own[10]], 0), abs=1e-5)
    ask("attention", folder / "out", "--out", folder / "attention.csv")
    matrix = read_csv(folder / "attention.csv")
    assert [row["output"] for row in matrix] == list("abc")
    assert [float(matrix[1][n]) for n in "abc"] == pytest.approx(np.mean(own, 0), abs=1e-5)


@pytest.mark.parametrize(
    "model", ["mv-hetgnn", "han", "magnn", "r-graphsage", "gcn", "hgt", "gatne"]
)
def test_a_nodes_explanation_is_the_log_odds_on_a_store_without_a_relation(tmp_path, model):
    tables = shop_tables(60)
    run = trained(
        tmp_path,
        tables,
        model,
        "node-classification",
        "task.label_propagation=false",
        "model.inputs={shop: ids}",
    )
    exported = pq.read_table(tmp_path / "out/predictions/item")
    assert run.predict() == exported
    ids, [(_, head)] = ["item 7", "item 30"], named_heads(run._trained.task)
    explained = run.explain(ids, by="relation")
    nodes = np.array([exported["id"].to_pylist().index(each) for each in ids], np.int32)
    chances = head.head(
        torch.from_numpy(without_relation(tmp_path, run, tables, "buys")[1]["item"].fetch(nodes))
    ).softmax(1)
    found = [row for row in explained.to_pylist() if row["removed"] == "buys"]
    for row, own, node in zip(found, chances.tolist(), nodes, strict=True):
        chance, whole = (
            own[["ant", "bee", "cat"].index(row["prediction"])],
            exported["probability"][node].as_py(),
        )
        assert row["score"] == pytest.approx(np.log(whole / (1 - whole)), abs=1e-3)
        assert row["score"] - row["contribution"] == pytest.approx(
            np.log(chance / (1 - chance)), abs=1e-3
        )


def test_removing_a_view_leaves_a_longer_view_that_ends_in_it_whole(tmp_path):
    views = ["item-user-item", "item-shop-item-user-item"]
    overrides = f"model.metapaths={views}", "model.fusion=concat", "task.label_propagation=false"
    run = trained(tmp_path, shop_tables(60), "mv-hetgnn", "node-classification", *overrides)
    around = removal.Surroundings(run._trained, {"item": np.arange(9, dtype=np.int32)})
    short, long = (
        distgraph.schema.metapaths.parse_metapath(v, run._trained.store.schema) for v in views
    )
    for path, moved in ((short, [True, False]), (long, [False, True])):
        change = around.embeddings(path)["item"] - around.embeddings()["item"]
        assert [bool(part.any()) for part in change.split(16, dim=1)] == moved
    explained = run.explain("item 3")
    assert sorted(explained["removed"].to_pylist()) == sorted(views)
    assert sum(explained["attention"].to_pylist()) == pytest.approx(1)


def test_labels_after_propagation_are_the_exported_ones(tmp_path):
    overrides = "task.label_propagation=true", "train.epochs=1", "model.layers=1"
    run = trained(tmp_path, shop_tables(420), "gcn", "node-classification", *overrides)
    assert run.metrics["label_propagation"]["used"]
    assert run.predict() == pq.read_table(tmp_path / "out/predictions/item")
    explained = run.explain([f"item {n}" for n in range(20)])
    assert min(explained["score"].to_pylist()) > np.log(1 / 2) - 1e-3
    assert np.mean(explained["contribution"]) > 0.2


def test_each_of_several_tasks_answers(tmp_path):
    tables = shop_tables(60)
    random = np.random.default_rng(0)
    tables["nodes/user.parquet"]["label"] = random.normal(50, 9, 30)
    tables["nodes/item.parquet"]["label"] = [["x", "y"][: 1 + n % 2] for n in range(60)]
    tables["edges/shop__sells__item.parquet"]["label"] = random.choice(["new", "used"], 60)
    parts = {
        "age": {"kind": "node-regression", "target": "user"},
        "tags": {"kind": "multi-label-classification", "target": "item"},
        "state": {"kind": "edge-classification", "target": "sells"},
        "buying": {"kind": LINKS, "target": "buys", "ranked_nodes": 0},
    }
    config = config_for(tmp_path, tables, "r-gcn", "multi-task")
    train(config | {"task": {"kind": "multi-task", "tasks": parts}}, *QUICK)
    run, exported = distgraph.load(tmp_path / "out"), tmp_path / "out/predictions"
    with pytest.raises(InputError, match="--task: age, tags"):
        run.predict()
    assert run.predict(task="age") == pq.read_table(exported / "age.user")
    assert run.predict(node_type="item") == pq.read_table(exported / "tags.item")
    states = pq.read_table(exported / "state.sells")
    assert run.predict(pairs=states, relation="sells")["prediction"] == states["prediction"]
    [age] = run.predict(7, task="age")["prediction"].to_pylist()
    assert run.explain(7, task="age")["score"].to_pylist() == pytest.approx([age] * 2, abs=1e-3)
    assert any(run.explain("item 1", task="tags")["contribution"].to_pylist())
    assert any(run.explain(pairs=states[:2], task="state")["contribution"].to_pylist())
    assert set(run.recommend(7, explain=True)["relation"].to_pylist()) == {"buys"}


@pytest.mark.parametrize(
    "text",
    [
        "4,10\n7,1\n",
        "4 10\n7  1",
        "# candidates\n4\t10\t0.5\n7\t1\t2\n",
        "\ufeffSRC;DST\r\n4;10\r\n\r\n7;1\r\n",
        "My pairs\nbait,prey\n4,10\n7,1\n",
        ",gene2,gene1\n0,10,4\n1,1,7\n",
    ],
)
def test_pairs_are_read_as_people_save_them(genes, tmp_path, text, recwarn):
    (tmp_path / "pairs.txt").write_text(text, encoding="utf-8", newline="")
    expected = genes[1].predict(pairs=[(4, 10), (7, 1)])
    assert rows(expected, "src", "relation") == [(n, r) for n in (4, 7) for r in "abc"]
    assert genes[1].predict(pairs=tmp_path / "pairs.txt") == expected
    assert bool(recwarn) == ("bait" in text)


def test_unknown_ids_are_refused_with_near_matches_or_dropped_on_request(genes, tmp_path):
    _, run = genes
    (tmp_path / "names.tsv").write_text("4\tTP53\n10\tSEPT2\n11\tTWIN\n12\tTWIN\n999\tGONE\n")
    (tmp_path / "pairs.csv").write_text("900,901,a\n4,10,b\nTP53,7,c\n")
    about = {"pairs": tmp_path / "pairs.csv", "names": tmp_path / "names.tsv"}
    with pytest.raises(InputError, match=r"line 1: No 'n' node has the id or name '900'"):
        run.predict(**about)
    with pytest.warns(UserWarning, match="unknown id: 1"):
        scored = run.predict(**about, unknown_ids="drop")
    assert rows(scored, "src_name", "relation", "dst", "dst_name") == [
        ("TP53", "b", 10, "SEPT2"),
        ("TP53", "c", 7, None),
    ]
    for asked, message in (("tp35", "Did you mean 'TP53'"), ("TWIN", "one of their ids: 11, 12")):
        with pytest.raises(InputError, match=message):
            run.recommend(asked, names=about["names"])
    with pytest.raises(InputError, match="no labels of any nodes"):
        run.predict()
    with pytest.raises(InputError, match="'d' is not a relation"):
        run.predict(pairs=[(1, 2, "d")])


def test_one_command_gives_ranked_explained_pairs(genes, tmp_path):
    folder, run = genes
    expected = run.recommend(explain=True)
    ask("recommend", folder / "out", "--explain", "--out", tmp_path / "best.parquet")
    assert pq.read_table(tmp_path / "best.parquet") == expected
    ask("recommend", folder / "out", "--explain", "--out", tmp_path / "best.csv")
    written = [row["neighbours"] for row in read_csv(tmp_path / "best.csv")]
    assert written == [" | ".join(each) for each in expected["neighbours"].to_pylist()]
    first = expected.to_pylist()[0]
    shown = ask(
        "explain", folder / "out", first["src"], first["dst"], "--relation", first["relation"]
    )
    assert (
        f"{first['contribution']:.2f}" in shown.output
        or f"{first['contribution']:.3f}" in shown.output
    )
    assert "first 200 rows" in ask("recommend", folder / "out", "--all").output


def test_an_answer_never_replaces_the_runs_files_nor_leaves_half_a_file(genes, tmp_path):
    out = shutil.copytree(genes[0] / "out", tmp_path / "out")
    (tmp_path / "link").symlink_to(out / "embeddings")
    (tmp_path / "pairs.csv").write_text("1,2\n3,ghost\n")
    (tmp_path / "old.csv").write_text("old")
    before = snapshot(tmp_path)
    for file in (
        "out/sample.parquet",
        "link/n/x.parquet",
        "out/graph/x.csv",
        "pairs.csv",
        "x.xlsx",
        "old.csv",
    ):
        with pytest.raises(InputError, match="ghost" if file == "old.csv" else "--out"):
            ask("predict", out, "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / file)

    def failing():
        yield pa.table({"id": [1]})
        raise InputError("late")

    with pytest.raises(InputError, match="late"):
        write_tables(failing(), Place.at(tmp_path / "old.csv"))
    assert snapshot(tmp_path) == before


@given(st.lists(st.text("=+-@'\"\t\r\n ,15e.aé", min_size=1, max_size=5), max_size=20))
def test_csv_holds_no_formula_and_every_text_can_be_recovered(tmp_path_factory, texts):
    plain, file = ["007", "1e5", "-5", "SEPT2"], tmp_path_factory.getbasetemp() / "safe.csv"
    texts = [*plain, "=1+1", "-2+3", "'a", *texts]
    write_tables([pa.table({"=id": texts, "list": [[text] for text in texts]})], Place.at(file))
    cells = [row["'=id"] for row in read_csv(file)]
    assert cells == [row["list"] for row in read_csv(file)]
    assert cells[:4] == plain
    assert [cell.removeprefix("'") for cell in cells] == texts
    for cell in cells:
        if cell.lstrip().startswith(tuple("=+-@")):
            float(cell)
