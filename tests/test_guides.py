"""Both guides, command by command as they are written, on generated files."""

import csv
import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from distgraph.cli import app
from distgraph.errors import InputError

DOCS = Path(__file__).parents[1] / "docs"


def blocks(guide, language):
    """Buckets become folders."""
    text = (DOCS / guide).read_text().replace("s3://", "buckets/")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(block):
    printed = ""
    for line in block.splitlines():
        program, *arguments = shlex.split(line)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("distgraph", 0), result.output
        printed += result.output
    return printed


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def write_part(folder, name, **columns):
    Path(folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), Path(folder, f"{name}.parquet"))


def write_items(root, name, items):
    kinds, skus = (
        np.array(["toys", "tools", "tea", "tents"])[items % 4],
        [f"{i:04d}" for i in items],
    )
    titles = [f"our number {i % 7} choice of fine {k}" for i, k in zip(items, kinds, strict=True)]
    write_part(
        f"{root}/catalogue", name, sku=skus, price=items % 9 + 0.5, category=kinds, title=titles
    )
    write_part(f"{root}/listings", name, shop_id=items % 8, sku=skus)


def write_orders(name, first_minute, count):
    random = np.random.default_rng(first_minute)
    users = random.integers(300, size=count)
    skus = [f"{item:04d}" for item in random.integers(30, size=count) * 4 + users % 4]
    times = np.datetime64("2030-01-01", "s") + 60 * (first_minute + np.arange(count))
    write_part("buckets/warehouse/shop/orders", name, user_id=users, sku=skus, ordered_at=times)
    return set(zip(users.tolist(), skus, strict=True))


def test_the_nightly_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_items("buckets/warehouse/shop", "old", np.arange(120))
    write_items("new", "today", np.array([120, 121]))
    bought = write_orders("old", 0, 3000)
    [config] = blocks("guide-nightly.md", "yaml")
    # Short, and with a gate that the noise of a hundred test edges cannot trip.
    config = config.replace("deadline: 6h", "deadline: 6h, epochs: 4").replace("0.05}", "0.3}")
    Path("shop.yaml").write_text(config)
    check, train, serve, next_night, roll_back = blocks("guide-nightly.md", "sh")

    follow(check)
    store = read_json("buckets/runs/shop/monday/graph/manifest.json")
    printed = follow(train)
    assert all(word in printed for word in ("recall@10", "ndcg@10", "popularity"))
    assert read_json("buckets/runs/shop/monday/graph/manifest.json") == store
    metrics = read_json("buckets/runs/shop/monday/metrics.json")
    assert metrics["test"]["recall@10"] > metrics["baselines"]["popularity"]["recall@10"]
    follow(serve)
    top = pq.read_table("top.parquet").to_pylist()
    assert len(top) == 10 * len({user for user, _ in bought})
    assert not bought & {(row["src"], row["dst"]) for row in top}
    assert np.mean([row["src"] % 4 == int(row["dst"]) % 4 for row in top]) > 0.8
    assert pq.read_table("new-vectors.parquet")["id"].to_pylist() == ["0120", "0121"]

    monday = read_json("buckets/models/shop/current.json")
    write_items("buckets/warehouse/shop", "today", np.array([120, 121]))
    write_orders("today", 3000, 150)
    assert "matched by id" in follow(next_night)
    assert read_json("buckets/runs/shop/tuesday/manifest.json")["warm_start"] == monday["version"]
    assert read_json("buckets/models/shop/current.json") != monday
    with pytest.raises(InputError, match="has learned from the period"):
        follow(next_night.strip() + "-again task.valid_from=2030-01-02")
    follow(roll_back)
    assert read_json("buckets/models/shop/current.json") == monday


def test_the_tissue_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, known = np.random.default_rng(0), {}
    first = random.integers(80, size=400)
    pairs = np.unique(np.sort([first, random.integers(20, size=400) * 4 + first % 4], 0), axis=1).T
    Path("layers").mkdir()
    for tissue in ("brain", "heart", "lung"):
        known[tissue] = {(str(a), str(b)) for a, b in pairs[random.random(len(pairs)) < 0.7]}
        lines = "".join(f"{a} {b}\n" for a, b in sorted(known[tissue]))
        Path(f"layers/{tissue}.edgelist.gz").write_bytes(gzip.compress(lines.encode()))
    Path("symbols.csv").write_text("id,symbol\n4,TP53\n8,MDM2\n9,SEPT2\n")
    Path("pairs.csv").write_text("TP53,MDM2\n4,9\n")
    three, honest, questions, repeat = blocks("guide-tissues.md", "sh")

    init, *rest = three.splitlines()
    assert "heart" in follow(init)
    Path("run.yaml").write_text(re.sub(r"epochs: \d+", "epochs: 2", Path("run.yaml").read_text()))
    assert "contribution" in follow("\n".join(rest))
    metrics = read_json("runs/layers/metrics.json")
    assert metrics["protocol"]["strict"]
    assert len(metrics["relations"]) == 3
    assert re.search(r"heart\S* +\S +\d+\.\d+ ± ", follow(honest))
    assert read_json("runs/unseen/metrics.json")["protocol"]["inductive"]
    follow(questions)
    partners = {row["dst"] for row in read_csv("partners.csv")}
    assert len(partners) == 10
    assert not partners & {end for pair in known["brain"] if "4" in pair for end in pair}
    assert len(read_csv("scores.csv")) == 2 * 3
    assert len(read_csv("attention.csv")) == 3
    follow(repeat)
    assert read_json("runs/again/metrics.json")["relations"] == metrics["relations"]
