"""The values that a grid or a search gives to config keys."""

import itertools
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from distgraph.errors import InputError
from distgraph.settings import parse_section, parse_value
from distgraph.sweeps.settings import Choices, SearchSettings

Values = dict[str, Any]
"""By dotted config key."""
RANGES = ("uniform", "log", "integer")
MOST_POINTS = 10_000


def grid_points(grid: object, name: str) -> list[Values]:
    """Every combination. Without a grid, the one point that changes nothing."""
    given = parse_value({} if grid is None else grid, dict[str, Any], name)
    axes = {key: parse_value(values, Choices, f"{name}.{key}") for key, values in given.items()}
    size = math.prod(map(len, axes.values()))
    if size > MOST_POINTS:
        raise InputError(
            f"Config key {name} has {size:,} combinations, and the most is {MOST_POINTS:,}. "
            "List fewer values, or draw from them with sweep.search."
        )
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def search_points(search: object, name: str) -> list[Values]:
    """Each value has its own stream, so more trials or keys leave the earlier draws alone."""
    if search is None:
        return [{}]
    settings = parse_section(search, SearchSettings, name)

    def draw(trial: int, key: str) -> Any:
        random = np.random.default_rng([settings.seed, trial, zlib.crc32(key.encode())])
        return _value(settings.space[key], random.random(), f"{name}.space.{key}")

    return [{key: draw(trial, key) for key in settings.space} for trial in range(settings.trials)]


def _value(given: object, fraction: float, name: str) -> Any:
    if isinstance(given, list) and given:
        return given[int(fraction * len(given))]
    if not isinstance(given, Mapping) or len(given) != 1 or next(iter(given)) not in RANGES:
        raise InputError(
            f"Config key {name} cannot be {given!r}. List its values, or give a range as in "
            f"{{log: [0.001, 0.1]}}. The ranges are: {', '.join(RANGES)}."
        )
    [(kind, ends)] = given.items()
    pair = tuple[int, int] if kind == "integer" else tuple[float, float]
    low, high = parse_value(ends, pair, f"{name}.{kind}")
    least = 0 if kind == "log" else -math.inf
    if not least < low < high < math.inf:
        raise InputError(
            f"Config key {name}.{kind} cannot be {ends!r}. Give two finite numbers, the lower "
            "first, and for log both above 0."
        )
    if kind == "integer":
        return low + int(fraction * (high - low + 1))
    value = low * (high / low) ** fraction if kind == "log" else low + fraction * (high - low)
    # Short enough to be read and typed, if the range is wide enough to allow it.
    digits = 3 + max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
    rounded = float(f"{value:.{digits}g}")
    return rounded if low < rounded < high else value
