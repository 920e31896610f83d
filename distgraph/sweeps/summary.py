"""The contents of sweep.json: means and spreads, and what validation selects."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from distgraph.errors import InputError, suggestion
from distgraph.reporting.standings import describe, merit
from distgraph.sweeps.checks import Candidate
from distgraph.sweeps.design import Design
from distgraph.sweeps.trial import Outcome

FORMAT = 1
USUAL_SELECT = ("valid.macro_f1", "valid.auc", "valid.rmse", "valid.weighted_loss")
USUAL_METRICS = ("test.macro_f1", "svm.macro_f1", "test.auc", "test.ap", "test.rmse", "test.r2")
Summary = dict[str, Any]


@dataclass(frozen=True)
class Row:
    candidate: Candidate
    outcomes: list[Outcome | None]
    """None for a trial that has not ended."""

    @property
    def finished(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome and not outcome.error]

    def values(self, metric: str) -> list[float]:
        return [outcome.scores[metric] for outcome in self.finished if metric in outcome.scores]

    def mean(self, metric: str) -> float:
        return _mean(self.values(metric))


class Standings:
    def __init__(
        self, design: Design, candidates: Sequence[Candidate], outcomes: Mapping[str, Outcome]
    ) -> None:
        self._design = design
        self.rows = [Row(c, [outcomes.get(trial.name) for trial in c.trials]) for c in candidates]
        self._known = {name for row in self.rows for o in row.finished for name in o.scores}
        self._notes = list(design.notes)
        self.select = self._select()
        self.systems: dict[str, list[Row]] = {}
        for row in self.rows:
            self.systems.setdefault(row.candidate.variant.system, []).append(row)
        self.selected = {
            name: self._best(rows, f"The settings of {name!r}")
            for name, rows in self.systems.items()
        }
        self.best = self._best([row for row in self.selected.values() if row], "The systems")

    def summary(self) -> Summary:
        ended = [outcome for row in self.rows for outcome in row.outcomes]
        return {
            "format": FORMAT,
            "output": str(self._design.output),
            "select": self.select,
            "metrics": [name for name in self._metrics() if name in self._known],
            "best": self.best and self.best.candidate.variant.system,
            "pending": sum(outcome is None for outcome in ended),
            "failures": [
                f"{row.candidate.variant.label}, {describe({'seed': trial.seed} | trial.repeat)}: "
                f"{outcome.error}"
                for row in self.rows
                for trial, outcome in zip(row.candidate.trials, row.outcomes, strict=True)
                if outcome and outcome.error
            ],
            "notes": self._notes,
            "systems": {
                name: {
                    "selected": next(
                        (n for n, r in enumerate(rows) if r is self.selected[name]), None
                    ),
                    "settings": [_describe(row) for row in rows],
                }
                for name, rows in self.systems.items()
            },
        }

    def check_metrics(self) -> None:
        for name in self._metrics() if self._design.settings.metrics and self._known else ():
            if name not in self._known:
                raise InputError(
                    f"Config key sweep.metrics names {name}, which no trial has. "
                    f"{suggestion(name, self._known)} The trials are kept."
                )

    def _metrics(self) -> list[str]:
        of_tasks = (n for n in sorted(self._known) if re.sub(r"[\w-]+/", "", n) in USUAL_METRICS)
        given = self._design.settings.metrics or (*USUAL_METRICS, *of_tasks)
        named = (name if "." in name or name in self._known else f"test.{name}" for name in given)
        return list(dict.fromkeys([*filter(None, [self.select]), *named]))

    def _select(self) -> str | None:
        given, valid = self._design.settings.select, {n for n in self._known if n[:6] == "valid."}
        if not valid:
            if self._known:
                self._notes.append("There is no validation data, so nothing can be selected.")
            return None
        if given is None:
            return next(name for name in USUAL_SELECT if name in valid)
        name = f"valid.{given.removeprefix('valid.')}"
        if name not in valid:
            raise InputError(
                f"Config key sweep.select cannot be {given!r}. {suggestion(name, valid)}"
            )
        return name

    def _best(self, rows: Sequence[Row], who: str) -> Row | None:
        """The first of equals. A mean over the seeds that happened to finish does not count."""
        metric = self.select
        if len({row.candidate.exam for row in rows}) > 1:
            self._notes.append(
                f"{who} are validated on different data, so none is selected. "
                "To average over folds or splits, list them in sweep.repeat."
            )
            return None
        if metric is None:
            return None
        whole = (row for row in rows if len(row.values(metric)) == len(row.outcomes))
        return max(whole, key=lambda row: merit(metric, row.mean(metric)), default=None)


def _describe(row: Row) -> dict[str, Any]:
    names = dict.fromkeys(name for outcome in row.finished for name in outcome.scores)
    columns = {name: row.values(name) for name in names}
    for name in ("cpu_seconds", "wall_seconds"):
        if times := [t for outcome in row.finished if (t := getattr(outcome, name)) is not None]:
            columns[name] = times
    return {
        "model": row.candidate.config.model.name,
        "values": row.candidate.variant.values,
        "finished": len(row.finished),
        "mean": {name: _mean(values) for name, values in columns.items()},
        "sd": {name: _deviation(values) for name, values in columns.items() if len(values) > 1},
        "trials": [
            {"seed": trial.seed, "repeat": trial.repeat, "folder": f"trials/{trial.name}"}
            | (msgspec.to_builtins(outcome) if outcome else {})
            for trial, outcome in zip(row.candidate.trials, row.outcomes, strict=True)
        ],
    }


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _deviation(values: Sequence[float]) -> float:
    return math.dist(values, [_mean(values)] * len(values)) / math.sqrt(len(values) - 1)
