"""report.html in a real browser, and the data behind it."""

import dataclasses
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browser import open_pages
from graphs import cli, config_for, embeddings_in, metrics_in, shop_tables, train
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from table_files import snapshot

import distgraph
from distgraph.config import load_config
from distgraph.files import Place
from distgraph.inference import attention as collecting
from distgraph.inference import layerwise
from distgraph.models import rahmen
from distgraph.pipeline import run
from distgraph.reporting.events import Noted
from distgraph.reporting.evidence import Attention, read_attention, write_attention
from distgraph.reporting.report import pages
from distgraph.reporting.report.axes import linear_axis, setting_axis
from distgraph.reporting.report.tsne import tsne

TYPE, RELATION = "<img src=x onerror=alert(1)>", '"><script>alert(2)<b>{{7*7}}'
LABELS = ["</text></svg><iframe>", "&lt;é' onclick='x", "W" * 300]
SYSTEM = "../<style>*{display:none}</style>"
OWN_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "header", "main", "nav", "section"),
    *("h1", "h2", "p", "div", "span", "a", "b", "i", "ul", "li", "pre", "details", "summary"),
    *("figure", "figcaption", "table", "tbody", "tr", "th", "td"),
    *("svg", "g", "path", "polyline", "circle", "rect", "text"),
}


def hostile_tables():
    tables = shop_tables()
    items = tables["nodes/item.parquet"]
    items["label"] = np.array(LABELS)[np.arange(len(items["id"])) % 3]
    renamed = (name.replace("item", TYPE).replace("buys", RELATION) for name in tables)
    return dict(zip(renamed, tables.values(), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    config = config_for(folder, hostile_tables()) | {"train": {"epochs": 15}}
    train(config, f"output={folder}/views")
    for name in ("relations", "many"):
        train(config, "model.name=rahmen", "model.layers=1", f"output={folder}/{name}")
    names = [f"tissue {number}" for number in range(107)]
    sample = np.random.default_rng(0).dirichlet(np.ones(107), (5, 107)).astype(np.float32)
    many = Attention("layer", "protein", names, names, sample.mean(0), pa.array(range(5)), sample)
    write_attention(Place.at(folder / "many"), [many])
    pages.write_run_report(Place.at(folder / "many"))
    systems = {SYSTEM: {"grid": {"model.width": [2, 8, 32]}}, "other": {"model.name": "rahmen"}}
    systems["other"]["grid"] = {"model.inputs": [{TYPE: "ids"}, {TYPE: "attributes"}]}
    section = {"seeds": 2, "parallel": 1, "systems": systems}
    distgraph.sweep(config | {"sweep": section}, f"output={folder}/sweep", progress=False)
    return folder


@pytest.fixture(scope="module")
def seen(folder, program):
    names = ("views", "relations", "many", "sweep")
    wide = {name: (folder / name / "report.html", 1280) for name in names}
    narrow = {f"{name} on a phone": (file, 390) for name, (file, _) in wide.items()}
    return open_pages(program("chromium"), folder, wide | narrow)


def figure(page, start):
    [found] = [found for title, found in page["figures"].items() if title.startswith(start)]
    return found


def test_names_stay_text_and_pages_need_nothing_else(seen, folder):
    for page in seen.values():
        assert set(page["tags"]) <= OWN_TAGS
        assert not [name for name in page["attributes"] if name.startswith(("on", "src"))]
        assert page["requests"] == 0
        assert all(link[0] == "#" or (folder / "sweep" / link).is_file() for link in page["links"])
    assert sorted(figure(seen["views"], "t-SNE")["legend"]) == sorted(LABELS)
    assert TYPE in seen["views"]["text"]
    assert any(RELATION in label for label in figure(seen["relations"], "Mean attention")["labels"])
    assert any(label.startswith(SYSTEM) for label in figure(seen["sweep"], "Wall")["labels"])


def test_nothing_is_cut_off_on_a_wide_screen_or_a_phone(seen):
    for name, page in seen.items():
        assert (name, page["overflow"], page["clipped"]) == (name, 0, [])


def test_a_runs_page_shows_its_results(seen, folder):
    page, metrics = seen["views"], metrics_in(folder / "views")
    assert {"Scores", "Training", "Each view's contribution", "Where the time went"} <= {
        *page["sections"]
    }
    bars = figure(page, "Test macro_f1")
    scores = {"mv-hetgnn": metrics["test"], **metrics["baselines"]}
    drawn = dict(zip(bars["labels"], bars["bars"], strict=True))
    assert drawn == pytest.approx({name: s["macro_f1"] for name, s in scores.items()}, abs=0.01)
    assert set(figure(page, "Wall seconds")["labels"]) == set(metrics["seconds"])
    items = shop_tables()["nodes/item.parquet"]
    tested = {
        name for name, split in zip(items["id"], items["split"], strict=True) if split == "test"
    }
    assert {name for name, _ in figure(page, "t-SNE")["dots"]} == tested


def test_the_attention_map_shows_the_stored_table_and_every_relation(seen, folder):
    table = pq.read_table(folder / "relations/attention/means.parquet")
    cells = figure(seen["relations"], "Mean attention")["cells"]
    assert cells == pytest.approx(table["weight"].to_pylist(), abs=6e-4)
    labels = figure(seen["many"], "Mean attention")["labels"]
    assert (labels[:107] == labels[107:], len(set(labels))) == (True, 107)
    means = read_attention(Place.at(folder / "many"))[0].means
    assert figure(seen["many"], "tissue 50 draws")["labels"][0] == f"tissue {means[50].argmax()}"
    assert (folder / "many/report.html").stat().st_size < 500_000


def test_a_sweeps_page_draws_better_settings_higher(seen, folder):
    summary = json.loads((folder / "sweep/sweep.json").read_text())
    scores = [s["mean"]["valid.macro_f1"] for s in summary["systems"][SYSTEM]["settings"]]
    dots = figure(seen["sweep"], "valid.macro_f1, %, by model.width")["dots"]
    assert np.corrcoef(scores, [top for _, top in dots])[0, 1] < -0.999
    assert len(figure(seen["sweep"], "valid.macro_f1, %, by model.inputs")["dots"]) == 2
    assert f"Embeddings, in {summary['best']}" in seen["sweep"]["sections"]


def test_the_command_draws_the_page_again_from_the_files_alone(folder):
    output = folder / "views"
    before = snapshot(output)
    (output / "report.html").unlink()
    assert cli("report", output).stdout.strip() == str(output / "report.html")
    assert snapshot(output) == before
    pages.redraw(Place.at(output), 10)
    size = json.loads((output / "manifest.json").read_text())["files"]["report.html"]
    assert size == (output / "report.html").stat().st_size < len(before[output / "report.html"])
    pages.redraw(Place.at(output), pages.POINTS)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "holds no"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_folder_without_results_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "sweep.json").write_text(content)
    with pytest.raises(distgraph.InputError, match=message):
        pages.redraw(Place.at(tmp_path), 10)


def test_a_fault_in_drawing_costs_no_results(tmp_path, monkeypatch):
    config, events = config_for(tmp_path, shop_tables(30)), []
    train(config, "train.epochs=1")
    monkeypatch.setattr(pages, "run_page", lambda *_: 1 / 0)
    run(load_config(config, ["train.epochs=2"]), events.append)
    assert len(metrics_in(tmp_path / "out")["history"]) == 2
    assert any(isinstance(e, Noted) and "ZeroDivisionError" in e.text for e in events)
    assert not (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_run_without_test_or_validation_data_has_a_page(tmp_path, split):
    tables = shop_tables(30)
    tables["nodes/item.parquet"]["split"] = ["train"] * 20 + [split] * 10
    train(config_for(tmp_path, tables), "train.epochs=1")
    assert "t-SNE of 30 nodes" in (tmp_path / "out/report.html").read_text()


def test_stored_attention_is_what_the_layer_applied_in_chunks_of_any_size(tmp_path, monkeypatch):
    applied, forward = {}, rahmen.RahmenLayer.forward

    def spied(layer, steps, rate, context, *given):
        def note(names, weights):
            applied.update(zip(context.nodes.tolist(), weights.numpy().copy(), strict=True))
            context.watch(names, weights)

        watch = context.watch and note
        return forward(layer, steps, rate, dataclasses.replace(context, watch=watch), *given)

    monkeypatch.setattr(rahmen.RahmenLayer, "forward", spied)
    monkeypatch.setattr(layerwise, "CHUNK_NUMBERS", 5000)
    monkeypatch.setattr(collecting, "MOST_NODES", 20)
    train(config_for(tmp_path, model="rahmen"), "train.epochs=3", "model.layers=1")
    table = pq.read_table(tmp_path / "out/attention/means.parquet").to_pydict()
    pairs = [(output, source) for output in ("sells", "buys") for source in ("sells", "buys")]
    assert list(zip(table["output"], table["source"], strict=True)) == pairs
    assert len(applied) == 120
    assert table["weight"] == pytest.approx(np.mean(list(applied.values()), axis=0).ravel())
    ids, sample = (
        sorted(set(embeddings_in(tmp_path / "out")[0])),
        pq.read_table(tmp_path / "out/attention/sample.parquet").to_pylist(),
    )
    assert len(sample) == 20 * 2
    for row in sample:
        weights = applied[ids.index(row["id"])][("sells", "buys").index(row["output"])]
        assert row["weights"] == weights.tolist()


def test_tsne_keeps_neighbours_as_well_as_scikit_learns():
    vectors = load_digits().data[:400].astype(np.float32)
    theirs = TSNE(perplexity=25, max_iter=500, random_state=0).fit_transform(vectors)
    assert trustworthiness(vectors, tsne(vectors)) > trustworthiness(vectors, theirs) - 0.003


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 40), st.sampled_from([1e-30, 1, 1e30]))
def test_tsne_places_any_points(count, width, distinct, scale):
    vectors = np.random.default_rng(count).normal(size=(distinct, width)) * scale
    places = tsne(vectors[np.arange(count) % distinct].astype(np.float32))
    assert places.shape == (count, 2)
    assert np.isfinite(places).all()


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9)), min_size=1, max_size=20))
def test_axes_hold_their_values_and_ticks_say_where_they_are(values):
    for axis in (linear_axis(values), setting_axis(values)):
        assert all(-1e-6 <= axis.at(value) <= 1 + 1e-6 for value in values)
        assert 1 <= len(axis.ticks) <= 12
        assert all(math.isclose(float(text), value, rel_tol=1e-5) for value, text in axis.ticks)
