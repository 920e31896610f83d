"""A split by time, for any task: where it cuts, and which graph each period sees."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key, draws, shuffled
from distgraph.store.times import given_times, is_timed, show_time, time_spans, uses_dates
from distgraph.tasks.base import TaskSettings


class TimeSettings(TaskSettings, frozen=True, kw_only=True):
    by_time: bool | None = None
    """By default, if the target has times and its table gives no split."""
    valid_from: Any = None
    test_from: Any = None
    """Text or a number, unless YAML has already read it as a date."""


def splits_by_time(settings: TimeSettings, target: str, *, timed: bool, given: bool) -> bool:
    """`given` says whether the target's table has a `split` column."""
    moments = settings.valid_from is not None or settings.test_from is not None
    if moments and settings.by_time is False:
        raise InputError(
            "task.valid_from and task.test_from split by time. Remove them, or task.by_time."
        )
    if (moments or settings.by_time) and not timed:
        raise InputError(
            f"A split by time needs a `time` column, and {target} has none. Add one, or remove "
            "task.by_time, task.valid_from and task.test_from."
        )
    return moments or (timed and not given if settings.by_time is None else settings.by_time)


def check_fractions(valid: float, test: float) -> None:
    if valid + test >= 1:
        raise InputError(
            "task.valid_fraction and task.test_fraction leave nothing to train on. Lower them."
        )


def unused_times(client: ShardClient) -> list[str]:
    """The note for a task that does not split by time."""
    tables = _listed(time_spans(client.store))
    note = (
        f"The split is not by time, so `time` in {tables} is not used, and later edges may inform "
        "earlier examples. For a target with times, set task.by_time=true."
    )
    return [note] if tables and client.view.before is None else []


def in_time_order(times: Array, names: Array) -> Array:
    """Ties go by a hash of the integers `names`. Otherwise one day's batches would follow ids."""
    return np.lexsort((draws(derive_key("ties"), names), times))


class TimeSplit:
    """Training ends where validation begins, and validation where the test does."""

    def __init__(
        self,
        settings: TimeSettings,
        fractions: tuple[float, float],
        times: Array,
        client: ShardClient,
    ) -> None:
        """`times` are those of all examples, ascending; `fractions` are valid's and test's."""
        check_fractions(*fractions)
        self._dated = uses_dates(client.store)
        self.valid_from, self.test_from = self._cuts(settings, fractions, times)
        self.train_size = int(np.searchsorted(times, self.valid_from))
        self._untested = int(np.searchsorted(times, self.test_from))
        if not self.train_size:
            span = (
                f": they are from {self._show(times[0])} to {self._show(times[-1])}"
                if len(times)
                else ""
            )
            raise InputError(
                f"No example is earlier than the split by time{span}. Move task.valid_from and "
                "task.test_from, lower the fractions, or set task.by_time=false."
            )
        self.training = client.viewing(
            before=self.valid_from,
            history=float(times[self.train_size // 2]),
            valid=(self.valid_from, self.test_from),
            test=(self.test_from, math.inf),
        )
        self.everything = self.training.viewing(before=math.inf)
        self.notes = self._notes(times)

    def divide(self, ordered: Array) -> list[Array]:
        """Something for each example, in order of time, as train, valid and test."""
        return np.split(ordered, [self.train_size, self._untested])

    def graph_for(self, role: str) -> ShardClient:
        """All that had happened when the period began."""
        return self.training if role == "valid" else self.training.viewing(before=self.test_from)

    def pick(self, key: int, number: int, size: int) -> Array:
        """Batches are runs of examples in order of time. Only the runs are shuffled."""
        runs = math.ceil(self.train_size / size)
        [run] = shuffled(key, number % runs, number % runs + 1, runs)
        return np.arange(run * size, min((run + 1) * size, self.train_size))

    def protocol(self) -> dict[str, Any]:
        return {
            "by_time": True,
            "valid_from": self._show(self.valid_from),
            "test_from": self._show(self.test_from),
            "training_sees": "edges before the earliest example of the batch",
            "valid_sees": "edges before valid_from",
            "test_sees": "edges before test_from",
            "exports_see": "all edges",
        }

    def _cuts(
        self, settings: TimeSettings, fractions: tuple[float, float], times: Array
    ) -> tuple[float, float]:
        valid, test = (self._given(settings, key) for key in ("valid_from", "test_from"))
        valid_share, test_share = fractions
        if valid is not None and test is not None and valid > test:
            raise InputError("task.valid_from is later than task.test_from. Swap them.")
        if test is None:
            test = max(_latest(times, test_share), -math.inf if valid is None else valid)
            valid_share /= 1 - test_share
        if valid is None:
            valid = min(test, _latest(times[: np.searchsorted(times, test)], valid_share))
        return valid, test

    def _given(self, settings: TimeSettings, key: str) -> float | None:
        if (value := getattr(settings, key)) is None:
            return None
        if isinstance(value, list | dict):
            raise InputError(f"Config key task.{key} cannot be {value!r}. Give one time.")
        return float(given_times(value, f"Config key task.{key}", dated=self._dated)[0])

    def _show(self, time: float) -> str | float | None:
        return show_time(float(time), dated=self._dated)

    def _notes(self, times: Array) -> list[str]:
        store, untested = self.training.store, self._untested
        sizes = self.train_size, untested - self.train_size, len(times) - untested
        starts = times[0], self.valid_from, self.test_from
        periods = ", ".join(
            f"{name} from {self._show(start)} ({size / len(times):.0%})" if size else f"no {name}"
            for name, start, size in zip(("train", "valid", "test"), starts, sizes, strict=True)
        )
        notes = [f"The split is by time: {periods}."]
        if timeless := _listed(r for r in store.schema.relations if not is_timed(store, r)):
            notes.append(f"Edges without a time are never held out, and always seen: {timeless}.")
        if early := _listed(
            name for name, span in time_spans(store).items() if span.last < times[0]
        ):
            notes.append(f"All times in {early} precede every example. Check that units agree.")
        if times[0] == times[self.train_size - 1]:
            notes.append(
                "All training examples have the same time, so none has an earlier one to see."
            )
        return notes


def _latest(times: Array, share: float) -> float:
    """Where the latest share begins. Equal times are never parted."""
    return float(times[-max(1, round(len(times) * share))]) if share and len(times) else math.inf


def _listed(names: Iterable[object], most: int = 5) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")
