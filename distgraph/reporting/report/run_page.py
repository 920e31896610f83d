"""The page of one run."""

from collections.abc import Mapping
from typing import Any

import msgspec
import yaml

from distgraph.files import CONFIG, METRICS, Place
from distgraph.reporting.evidence import read_attention, read_nodes
from distgraph.reporting.report.attention import attention_sections
from distgraph.reporting.report.axes import linear_axis
from distgraph.reporting.report.curves import run_curves
from distgraph.reporting.report.embedding_map import embedding_map
from distgraph.reporting.report.figures import (
    GREY,
    Figure,
    Folded,
    Listing,
    Page,
    Section,
    Strip,
    Strips,
    Table,
    TableRow,
)
from distgraph.reporting.scores import is_loss, score_rows

Metrics = Mapping[str, Any]
HEADLINES = ("macro_f1", "auc", "nmi", "mrr", "micro_f1", "ap", "r2")
"""The first two of these that a run has are drawn; of several tasks, each one's first."""
MOST_RELATIONS = 200


def run_page(place: Place, points: int) -> Page:
    metrics = msgspec.json.decode((place / METRICS).read())
    text = (place / CONFIG).read().decode()
    config = yaml.safe_load(text)
    model, task = config["model"]["name"], config["task"]
    targets = task.get("target") or list(task["tasks"])
    targets = targets if isinstance(targets, list) else [targets]
    many = f"{len(targets)} {'tasks' if 'tasks' in task else 'relations'}"
    target = ", ".join(map(str, targets)) if len(targets) <= 3 else many
    headlines = _headlines(metrics)
    scores: list[Figure] = [_beside_baselines(metrics, model, name) for name in headlines]
    return Page(
        config["output"].rpartition("/")[2],
        f"{model}, trained for {task['kind']} on {target}",
        _tiles(metrics, headlines),
        [
            Section("Scores", [*scores, *_tables(metrics)]),
            Section("Training", run_curves(metrics)),
            *model_sections(place, points),
            Section("Where the time went", _time(metrics)),
            Section("Config", [Folded("With every default filled in", [Listing(text)])]),
        ],
        _findings(metrics),
        ["Training was cut short by train.deadline."] if metrics["stopped"] == "deadline" else [],
    )


def model_sections(place: Place, points: int) -> list[Section]:
    embeddings = Section("Embeddings", embedding_map(read_nodes(place), points))
    return [*attention_sections(read_attention(place)), embeddings]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _headlines(metrics: Metrics) -> list[str]:
    if "tasks" in metrics:
        return [
            f"{name}/{h}" for name, own in metrics["tasks"].items() for h in _headlines(own)[:1]
        ]
    return [name for name in HEADLINES if name in metrics["test"]][:2]


def _tiles(metrics: Metrics, headlines: list[str]) -> list[tuple[str, str]]:
    tiles = [(f"{100 * metrics['test'][name]:.2f}", f"test {name}, %") for name in headlines]
    for name in headlines[:1]:
        if rivals := {who: s[name] for who, s in metrics["baselines"].items() if name in s}:
            best = max(rivals, key=rivals.__getitem__)
            lead = 100 * (metrics["test"][name] - rivals[best])
            tiles.append((f"{lead:+.2f}", f"{name} against the best baseline, {best}"))
    tiles.append((f"{metrics['best_epoch']} of {len(metrics['history'])}", "epoch kept"))
    return [*tiles, (duration(sum(metrics["seconds"].values())), "in the timed stages")]


def _findings(metrics: Metrics) -> list[str]:
    lines = []
    if (record := metrics.get("self_training", {})).get("used"):
        lines.append(
            f"The model also trained on its own guesses, from epoch {record['from_epoch']}."
        )
    if (record := metrics.get("label_propagation", {})).get("used"):
        lines.append(
            "Predictions also use the labels of nearby nodes, which took the validation loss from "
            f"{record['loss_without']:.3f} to {record['loss_with']:.3f}."
        )
    return lines


def _beside_baselines(metrics: Metrics, model: str, name: str) -> Strips:
    scores = [(model, metrics["test"][name], 0)]
    if name in metrics.get("plain", {}).get("test", {}):
        plain = metrics["plain"]
        scores.append((f"{model}, {plain['scorer']} alone", plain["test"][name], 0))
    scores += [(who, s[name], GREY) for who, s in metrics["baselines"].items() if name in s]
    rows = [
        Strip(who, f"{100 * score:.2f}", colour, bar=max(0, 100 * score))
        for who, score, colour in sorted(scores, key=lambda each: -each[1])
    ]
    return Strips(f"Test {name} beside the baselines, %", rows, linear_axis([0, 100]))


def _tables(metrics: Metrics) -> list[Figure]:
    tables: list[Figure] = [_table("All scores, %", score_rows(metrics))]
    relations = list(metrics.get("relations", {}).items())
    if len(relations) > 1:
        rows = {name: each["test"] for name, each in relations[:MOST_RELATIONS]}
        some = f", the first {MOST_RELATIONS}" if len(relations) > MOST_RELATIONS else ""
        tables.append(Folded(f"Test scores by relation{some}, %", [_table("", rows)]))
    return tables if score_rows(metrics) else []


def _shown(metric: str, value: float) -> str:
    """Errors stay in the labels' units."""
    return f"{value:.4g}" if is_loss(metric) else f"{100 * value:.2f}"


def _table(title: str, rows: Mapping[str, Mapping[str, float]]) -> Table:
    names = list(dict.fromkeys(name for scores in rows.values() for name in scores))

    def cells(scores: Mapping[str, float]) -> list[str]:
        return ["" if scores.get(name) is None else _shown(name, scores[name]) for name in names]

    lines = [TableRow([label, *cells(scores)], label == "test") for label, scores in rows.items()]
    return Table(title, ["", *names], lines)


def _time(metrics: Metrics) -> list[Figure]:
    stages = sorted(metrics["seconds"].items(), key=lambda stage: -stage[1])
    total = sum(seconds for _, seconds in stages) or 1
    rows = [Strip(name, f"{duration(s)}, {s / total:.0%}", bar=s) for name, s in stages]
    cluster = metrics["cluster"]
    note = f"On the first worker. Workers: {cluster['workers']}. Shards: {cluster['shards']}."
    if step := metrics["resumed_from_step"]:
        note += f" The run was resumed at step {step:,}; earlier time is not counted."
    axis = linear_axis([0, *(seconds for _, seconds in stages)])
    return [Strips("Wall seconds by stage", rows, axis, note)] if rows else []
