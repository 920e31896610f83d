"""Axes with round ticks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    log: bool = False

    def at(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(values: Iterable[float], *, whole: bool = False, most_ticks: int = 6) -> Axis:
    """With `whole`, ticks are at integers."""
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    if high - low <= 1e-9 * abs(high):
        margin = abs(high) / 100 or 1
        low, high = low - (margin if low else 0), high + margin
    least = max((high - low) / most_ticks, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [(n * step, f"{n * step:.10g}") for n in range(first, last + 1)]
    return Axis(first * step, last * step, ticks)


def setting_axis(values: Iterable[float]) -> Axis:
    """For the values tried: a tick at each if they are few, on a log scale if that evens them."""
    tried = sorted(set(values))
    low, high = tried[0], tried[-1]
    log = low > 0 and high / low >= 4 and tried[(len(tried) - 1) // 2] < low + (high - low) * 0.4
    if log:
        margin = (high / low) ** 0.05
        axis = Axis(low / margin, high * margin, log=True)
    else:
        margin = (high - low) * 0.05 or 1
        axis = Axis(low - margin, high + margin)
    if len(tried) > 12 and log:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        tried = [f * 10.0**p for p in powers for f in ((1, 2, 5) if len(powers) < 5 else (1,))]
    elif len(tried) > 12:
        tried = [value for value, _ in linear_axis(tried).ticks]
    ticks: list[float] = []
    for value in tried:
        if 0 <= axis.at(value) <= 1 and (not ticks or axis.at(value) - axis.at(ticks[-1]) > 0.1):
            ticks.append(value)
    return Axis(axis.low, axis.high, [(value, f"{value:g}") for value in ticks], log)


def named_axis(names: Sequence[str]) -> Axis:
    return Axis(-0.5, len(names) - 0.5, list(enumerate(names)))
