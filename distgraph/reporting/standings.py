"""A sweep's summary as rows and sentences, for the terminal and the page alike."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from distgraph.reporting.scores import BY_RELATION, is_loss

Summary = Mapping[str, Any]
SIGNIFICANCE = 0.05
SECTIONS_OF_FRACTIONS = ("valid", "test", "svm", "warm", "cold", "plain", "baselines", "relations")


@dataclass(frozen=True)
class Entry:
    system: str
    mean: Mapping[str, float]
    sd: Mapping[str, float]
    values: Mapping[str, Any] = field(default_factory=dict)
    trials: list[dict[str, Any]] = field(default_factory=list)
    finished: int = 0
    selected: bool = False
    has_rivals: bool = False
    """Whether its system has other settings."""

    @property
    def label(self) -> str:
        star = " *" if self.selected and self.has_rivals else ""
        return self.name + star

    @property
    def name(self) -> str:
        return f"{self.system} ({describe(self.values)})" if self.values else self.system

    @property
    def runs(self) -> str:
        whole = self.finished == len(self.trials)
        return str(self.finished or "") if whole else f"{self.finished} of {len(self.trials)}"

    def scores(self, metric: str) -> list[float]:
        return [t["scores"][metric] for t in self.trials if metric in t.get("scores", ())]


def setting_entries(summary: Summary) -> list[Entry]:
    return [
        Entry(
            name,
            **{key: setting[key] for key in ("mean", "sd", "values", "trials", "finished")},
            selected=number == system["selected"],
            has_rivals=len(system["settings"]) > 1,
        )
        for name, system in summary["systems"].items()
        for number, setting in enumerate(system["settings"])
    ]


def ranking(summary: Summary) -> list[Entry]:
    """Each system's selected setting, the best on validation first."""
    select = summary["select"]
    selected = (entry for entry in setting_entries(summary) if entry.selected)
    return sorted(selected, key=lambda e: -merit(select, e.mean[select]))


def baseline_entries(summary: Summary) -> list[Entry]:
    """None unless all systems were tested on the same data."""
    best = ranking(summary)[0].mean if summary["best"] is not None else {}
    found: dict[str, dict[str, float]] = {}
    for key, value in best.items():
        if key.startswith("baselines."):
            _, name, metric = key.split(".", 2)
            found.setdefault(name, {})[f"test.{metric}"] = value
    shown = {name: mean for name, mean in found.items() if mean.keys() & set(summary["metrics"])}
    return [Entry(f"baseline: {name}", mean, {}) for name, mean in shown.items()]


def sweep_rows(summary: Summary) -> list[tuple[Entry, list[str]]]:
    """The cells of a table: the label, the metrics, the runs and one run's CPU seconds."""

    def cells(entry: Entry) -> list[str]:
        cpu = entry.mean.get("cpu_seconds")
        scores = (with_spread(entry, name) for name in summary["metrics"])
        return [entry.label, *scores, entry.runs, "" if cpu is None else f"{cpu:.1f}"]

    return [(e, cells(e)) for e in [*setting_entries(summary), *baseline_entries(summary)]]


def relation_rows(entry: Entry) -> list[list[str]]:
    """A header, then a row for each relation. Nothing, unless there are several."""
    found = (re.fullmatch(r"relations\.(.*)\.test\.auc", key, re.DOTALL) for key in entry.mean)
    rows = [
        [match[1], *(with_spread(entry, f"relations.{match[1]}.{name}") for name in BY_RELATION)]
        for match in filter(None, found)
    ]
    return [["test, %", *BY_RELATION.values()], *rows] if len(rows) > 1 else []


def best_by_relation(summary: Summary) -> list[list[str]]:
    return relation_rows(ranking(summary)[0]) if summary["best"] is not None else []


def star_note(summary: Summary) -> list[str]:
    starred = any(entry.has_rivals for entry in ranking(summary))
    return [f"A star marks each system's best setting by {summary['select']}."] if starred else []


def verdict(summary: Summary) -> list[str]:
    if summary["best"] is None:
        return []
    select, (best, *others) = summary["select"], ranking(summary)
    lines = []
    if others or best.has_rivals:
        lines.append(f"Best by {select}: {best.name}, with {with_spread(best, select)}.")
    if others:
        lines.append(_lead(best, others[0], select))
    metric = select.replace("valid.", "test.")
    baselines = [entry for entry in baseline_entries(summary) if metric in entry.mean]
    if baselines and metric in best.mean:
        rival = max(baselines, key=lambda entry: merit(metric, entry.mean[metric]))
        gap = best.mean[metric] - rival.mean[metric]
        size = figure(metric, abs(gap)) + " points" * is_fraction(metric)
        lines.append(
            f"On {metric}, {best.system} is {size} "
            f"{'above' if gap >= 0 else 'below'} the strongest {rival.system}."
        )
    return lines


def with_spread(entry: Entry, metric: str) -> str:
    if metric not in entry.mean:
        return ""
    spread = f" ± {figure(metric, entry.sd[metric])}" if metric in entry.sd else ""
    return figure(metric, entry.mean[metric]) + spread


def figure(metric: str, value: float) -> str:
    """Scores are in percent, as papers give them."""
    return f"{100 * value:.2f}" if is_fraction(metric) else f"{value:.4g}"


def titled(metric: str) -> str:
    return f"{metric}, %" if is_fraction(metric) else metric


def as_shown(metric: str, value: float) -> float:
    return 100 * value if is_fraction(metric) else value


def merit(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if is_loss(metric) else value


def is_fraction(metric: str) -> bool:
    return metric.split(".")[0] in SECTIONS_OF_FRACTIONS and not is_loss(metric)


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in values.items())


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _lead(best: Entry, second: Entry, metric: str) -> str:
    lead = abs(best.mean[metric] - second.mean[metric])
    said = f"It leads {second.system} by {figure(metric, lead)}"
    if metric not in best.sd or metric not in second.sd:
        return f"{said}. One run each cannot tell that from chance: raise sweep.seeds."
    if _chance(lead, [(e.sd[metric], e.finished) for e in (best, second)]) < SIGNIFICANCE:
        return f"{said}, which is more than the spread between runs explains."
    return f"{said}, which so few runs cannot tell from chance."


def _chance(lead: float, samples: list[tuple[float, int]]) -> float:
    """Welch's two-sided test, from deviations and counts. scipy.stats is slow to import."""
    from scipy.special import stdtr

    shares = [(sd**2 / count, count) for sd, count in samples]
    variance = sum(share for share, _ in shares)
    if variance < 1e-24:
        return float(lead < 1e-12)
    freedom = variance**2 / sum(share**2 / (count - 1) for share, count in shares)
    return 2 * stdtr(freedom, -lead / math.sqrt(variance))
