"""A run's scores as rows, and under flat names such as `baselines.majority.macro_f1`."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

NOT_SCORES = {"history", "relations", "protocol", "cluster", "peak_memory", "tasks"}
BY_RELATION = {
    "test.auc": "auc",
    "test.ap": "ap",
    "baselines.degree.auc": "degree auc",
    "baselines.common_neighbours.auc": "common neighbours auc",
    "baselines.other_relation.auc": "other relation auc",
}
"""The figures that are shown for each relation, with their headings."""


def score_rows(metrics: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """The rows of a table of results, by label."""
    if "tasks" in metrics:
        each = ((name, score_rows(own)) for name, own in metrics["tasks"].items())
        return {f"{name}: {label}": row for name, rows in each for label, row in rows.items()}
    rows = {"valid": metrics["valid"], "test": metrics["test"]}
    rows |= {f"test, {kind} nodes": metrics.get(kind, {}) for kind in ("warm", "cold")}
    if "plain" in metrics:
        rows[f"test, {metrics['plain']['scorer']} alone"] = metrics["plain"]["test"]
    rows |= {f"test, SVM on {float(f):.0%}": s for f, s in metrics.get("svm", {}).items()}
    rows |= {f"baseline: {name}": scores for name, scores in metrics["baselines"].items()}
    return {label: scores for label, scores in rows.items() if scores}


def flat_scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """`svm.macro_f1` is the mean over the SVM's fractions, as the papers give it."""
    history = metrics["history"]
    scores = dict(_leaves(history[metrics["best_epoch"] - 1]["valid"], "valid."))
    scores |= _leaves({name: part for name, part in metrics.items() if name not in NOT_SCORES})
    fractions = list(metrics.get("svm", {}).values())
    for name in fractions[0] if fractions else ():
        scores[f"svm.{name}"] = fmean(each[name] for each in fractions)
    for relation, own in metrics.get("relations", {}).items():
        leaves = dict(_leaves({part: own.get(part, {}) for part in ("test", "baselines")}))
        scores |= {f"relations.{relation}.{n}": leaves[n] for n in BY_RELATION if n in leaves}
    return scores | {"epochs": len(history)}


def _leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        elif isinstance(value, int | float) and value == value:  # NaN is not JSON
            yield f"{prefix}{name}", float(value)


def is_loss(metric: str) -> bool:
    """Whether lower is better."""
    return metric.endswith(("loss", "rmse", "mae"))
