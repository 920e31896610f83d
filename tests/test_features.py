import os

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder, StandardScaler
from table_files import build, notes

from distgraph.building.settings import GraphSettings
from distgraph.building.survey import survey
from distgraph.building.transforms import load_transforms, save_transforms
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest import symbol_columns
from distgraph.ingest.symbols import words
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import Features
from distgraph.sampling.ragged import Ragged
from distgraph.settings import parse_section
from distgraph.store.buffers import text_array
from distgraph.store.transforms import stored_transform

ROWS = 300
WORDS = ["red", "fox", "jumps", "over", "lazy", "dog", "tree", "river", "stone", "cloud"]


def shop(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    return {
        "id": np.arange(rows),
        "colour": random.choice(["red", "green", "blue"], rows).tolist(),
        "year": random.normal(2000, 3, rows).round(),
        "tags": [random.choice(list("abcde"), n, False).tolist() for n in np.arange(rows) % 4],
        "stock": np.where(np.arange(rows) == 7, 0, random.normal(500, 1, rows)),
        "about": [" ".join(random.choice(WORDS, 6)) for _ in range(rows)],
    }


def only(table, *names):
    return {name: table[name] for name in ("id", *names)}


def built(folder, nodes, features=None, ending="parquet", **settings):
    choices = parse_section({"features": {"n": features or {}}}, GraphSettings, "graph").features
    tables = {f"nodes/n.{ending}": nodes, "edges/n__to__n.csv": "src,dst\n0,1\n"}
    return build(folder, tables, features=choices, **settings)


def dense(rows, width):
    if not isinstance(rows, Ragged):
        return rows
    matrix = np.zeros((len(rows.offsets) - 1, width), np.float32)
    matrix[np.arange(len(matrix)).repeat(np.diff(rows.offsets)), rows.columns[0]] = rows.columns[1]
    return matrix


def answered(store):
    nodes = np.arange(store.node_info("n").count, dtype=np.int32)
    return ShardClient(store).ask(Features("n"), nodes)


def matrix(store):
    return dense(answered(store), store.node_info("n").features.width)


def kinds(store):
    return {column.name: column.kind for column in stored_transform(store, "n").columns}


def saved(store, folder):
    save_transforms(store, Place.at(folder / "model"))
    return str(folder / "model")


def test_narrow_columns_match_scikit_learn(tmp_path):
    table = shop()
    store = built(tmp_path, only(table, "colour", "year", "tags"))
    assert not store.node_info("n").features.sparse
    year, colour, tags = np.split(matrix(store), [1, 4], axis=1)
    scaled = StandardScaler().fit_transform(table["year"][:, None])
    np.testing.assert_allclose(year, scaled, atol=1e-4)
    assert (colour == OneHotEncoder().fit_transform(np.c_[table["colour"]]).toarray()).all()
    hot = MultiLabelBinarizer().fit_transform(table["tags"])
    lengths = np.maximum(hot.sum(axis=1, keepdims=True), 1)
    np.testing.assert_allclose(tags, hot * np.sqrt(2 / lengths), rtol=1e-6)
    assert "colour as categorical (3 values); tags as multi-valued (5 values)" in notes(store)


def test_hashed_text_points_where_tf_idf_does(tmp_path):
    table = only(shop(), "about")
    ours = matrix(built(tmp_path, table))
    assert np.mean(ours[ours != 0] ** 2) == pytest.approx(1, rel=1e-4)
    ours /= np.linalg.norm(ours, axis=1, keepdims=True)
    theirs = TfidfVectorizer(sublinear_tf=True).fit_transform(table["about"]).toarray()
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)


def test_words_of_any_script():
    found = words(text_array(["It's RED-hot!", "", "Ça—va? 東京 \uff21"]))
    assert found.text.to_pylist() == ["it", "s", "red", "hot", "ça", "va", "東", "京", "a"]
    assert found.rows.tolist() == [0] * 4 + [2] * 5


def test_dense_columns_among_sparse_ones_are_standardised_and_stay_small(tmp_path):
    table = shop()
    store = built(tmp_path, table)
    assert len(answered(store).columns[0]) < 12 * ROWS
    expected = StandardScaler().fit_transform(np.c_[table["year"], table["stock"]])
    np.testing.assert_allclose(matrix(store)[:, :2], expected, atol=1e-4)
    found = survey(GraphSettings(tables=str(tmp_path / "tables")), 1)
    assert found.manifest.nodes == store.manifest.nodes


@pytest.mark.parametrize("names", [("colour", "year", "tags"), tuple(shop(9))[1:]])
def test_layout_changes_no_bit_and_new_nodes_get_the_same_rows(tmp_path, names):
    table = only(shop(1500), *names) | {"label": np.arange(1500) % 3}
    one, cut = built(tmp_path / "a", table), built(tmp_path / "b", table, shards=3, memory="1MiB")
    assert one.manifest.fingerprint == cut.manifest.fingerprint
    assert matrix(one).tobytes() == matrix(cut).tobytes()
    transform = load_transforms(Place.at(saved(cut, tmp_path)))["n"]
    np.testing.assert_equal(transform.rows(pa.table(table)), answered(one))
    assert dense(transform.rows(pa.table(table)[:0]), transform.width).shape == (0, transform.width)


def test_csv_spellings_of_lists_agree_with_parquet(tmp_path):
    table = only(shop(), "tags")
    expected = matrix(built(tmp_path, table))
    for number, spell in enumerate(["|".join, "; ".join, ", ".join, repr]):
        text = "id,tags\n" + "".join(f'{i},"{spell(t)}"\n' for i, t in enumerate(table["tags"]))
        assert (matrix(built(tmp_path / str(number), text, ending="csv")) == expected).all()


def test_names_ids_and_dates_are_left_out(tmp_path):
    rows = range(ROWS)
    useless = {
        "name": [f"Smith{i}, Ann" for i in rows],
        "url": [f"https://example.org/a/b/c/{i}" for i in rows],
        "order_id": [7 * i for i in rows],
        "day": [f"2024-01-{i % 9 + 10}" for i in rows],
        "country": ["NA"] * ROWS,
    }
    store = built(tmp_path, {"id": rows, "shop_id": [i % 5 for i in rows], **useless})
    assert kinds(store) == {"shop_id": "categorical"}
    assert all(f"column {name} is not a feature" in notes(store) for name in useless)


@pytest.mark.parametrize("memory", [None, "1MiB"])
def test_copies_of_the_label_are_left_out_unless_named(tmp_path, memory):
    random = np.random.default_rng(0)
    label = np.arange(3000) // 1200  # sorted, so that the first rows all agree
    hint = np.where(random.random(3000) < 0.9, label, 0)
    copies = {"code": label * 10, "genre": [f"{n}.{random.integers(3)}x" for n in label]}
    table = {"id": range(3000), "label": label, "hint": hint, "noise": random.random(3000)}
    store = built(tmp_path, table | copies, memory=memory)
    assert list(kinds(store)) == ["hint", "noise"]
    assert "column genre is not a feature, because it gives the label away" in notes(store)
    assert "code" in kinds(built(tmp_path, table | copies, {"code": "numeric"}))
    price = table["noise"] + 1
    table |= {"label": price, "log": np.log(price), "noise": price + random.normal(0, 0.05, 3000)}
    assert list(kinds(built(tmp_path, table))) == ["hint", "noise"]


def test_choices_by_column(tmp_path):
    table = {
        "id": [0, 1, 2],
        "Code": [10, 20, None],
        "size": [1, None, 3],
        "parts": [[1], [1, 2], []],
        "path": ["a/b", "b", None],
        "rest": [1, 2, 3],
    }
    choices = {
        "code": "categorical",
        "size": {"kind": "numeric", "missing": "mean"},
        "parts": "multi-valued",
        "path": {"kind": "multi-valued", "separator": "/"},
        "*": "ignore",
    }
    one, two = np.sqrt([1.5, 0.75])
    expected = [[-one, 1, 0, one, 0, two, two], [0, 0, 1, two, two, 0, one], [one, *[0] * 6]]
    np.testing.assert_allclose(matrix(built(tmp_path, table, choices)), expected, rtol=1e-6)


def test_too_many_values_are_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr(symbol_columns, "MOST_VALUES", 2)
    rows = matrix(built(tmp_path, only(shop(), "colour")))
    assert (rows.shape[1], len(np.unique(rows, axis=0))) == (8192, 3)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"color": "categorical"}, "graph.features.n.color .*colour"),
        ({"label": "numeric"}, "names no feature column"),
        ({"colour": "words"}, "categorical, ignore"),
        ({"colour": "numeric"}, "row 1, column colour: .* is not a number"),
        ({"tags": "text"}, "column tags: it holds"),
        ({"year": {"kind": "numeric", "width": 3}}, "year.width is for"),
    ],
)
def test_bad_choices_are_refused(tmp_path, choices, cause):
    with pytest.raises(InputError, match=cause):
        built(tmp_path, shop(20) | {"label": range(20)}, choices)


def test_a_build_with_saved_transforms(tmp_path):
    old = shop()
    first = built(tmp_path, old, missing_features="mean")
    expected, model = matrix(first), saved(first, tmp_path)
    new = {name: [*old[name], *values] for name, values in shop(20, seed=1).items()}
    new |= {"id": range(ROWS + 20), "extra": range(ROWS + 20)}
    new["colour"][-2:], new["year"][-1] = ["pink", "pink"], None
    second = built(tmp_path, new, transforms=model)
    assert (matrix(second)[:ROWS] == expected).all()
    assert matrix(second)[-1, [0, 2, 3, 4]] == pytest.approx(0, abs=1e-4)
    assert "2 values of column colour are not in its vocabulary" in notes(second)
    assert "does not read the columns extra" in notes(second)
    heard = []
    rows = load_transforms(Place.at(model))["n"].rows(pa.table(new), heard)
    np.testing.assert_equal(rows, answered(second))
    assert len(heard) == 2

    settings = {"transforms": model}
    assert build(tmp_path, **settings).manifest.build == build(tmp_path, **settings).manifest.build
    saved(built(tmp_path / "other", shop(seed=2), missing_features="zero"), tmp_path)
    assert (matrix(build(tmp_path, **settings))[:ROWS] != expected).any()
    with pytest.raises(InputError, match="for which it is numeric"):
        built(tmp_path, old, {"year": "ignore"}, transforms=model)
    with pytest.raises(InputError, match="no column about, which the saved model reads"):
        built(tmp_path, only(old, "colour", "year", "tags", "stock"), transforms=model)
    with pytest.raises(InputError, match="Cannot read the feature transforms"):
        build(tmp_path, transforms=str(tmp_path))


def test_text_from_a_model(tmp_path):
    folder = os.environ.get("TEXT_MODEL")
    if not folder and not os.environ.get("CI"):
        pytest.skip("TEXT_MODEL names no folder with all-MiniLM-L6-v2")
    about = ["a cat sleeps", "a kitten naps", "rates rose", None, "the bank raised interest"]
    table = {"id": range(5), "about": about}
    store = built(tmp_path, table, {"about": {"kind": "text", "model": folder}})
    rows = matrix(store)
    similar = rows @ rows.T - np.diag([np.inf] * 5)
    assert (rows.shape, similar.argmax(axis=1)[[0, 2]].tolist()) == ((5, 384), [1, 4])
    transform = load_transforms(Place.at(saved(store, tmp_path)))["n"]
    assert (transform.rows(pa.table({"about": about[2:3]})) == rows[2]).all()

    (tmp_path / "modules.json").write_text("[]")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickled"):
        built(tmp_path, table, {"about": {"kind": "text", "model": str(tmp_path)}})
    (tmp_path / "modules.json").write_text('[{"type": "own.Module"}]')
    with pytest.raises(InputError, match=r"needs the code own\.Module"):
        built(tmp_path, table, {"about": {"kind": "text", "model": str(tmp_path)}})
