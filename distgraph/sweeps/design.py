"""From a sweep file to the config of every run in it."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from distgraph.config import ConfigSource, apply_override, load_config, read_config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.reporting.standings import describe
from distgraph.settings import Location, parse_section, parse_value
from distgraph.sweeps.comparison import rival_systems
from distgraph.sweeps.settings import SweepSettings
from distgraph.sweeps.space import Values, grid_points, search_points

Raw = dict[str, Any]
"""A config as YAML reads it."""
SHARED = ("output", "cluster", "monitoring", "sweep")
"""The same for all trials."""
NESTING = {"grid": 1, "repeat": 1, "search": 2, "systems": 2}
"""How many keys lie between `sweep` and a dotted config key, which is not split further."""


@dataclass(frozen=True)
class Variant:
    """One system at one point of its grid or search."""

    system: str
    values: Values
    configs: list[tuple[Values, Raw]]
    """For each point of sweep.repeat."""
    optional: bool
    """The user did not name it, so it is left out if it cannot take the graph."""

    @property
    def label(self) -> str:
        return f"System {self.system!r}" + (f" with {describe(self.values)}" if self.values else "")


@dataclass
class Design:
    settings: SweepSettings
    output: Place
    variants: list[Variant] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_design(source: ConfigSource, overrides: Sequence[str]) -> Design:
    base = read_config(source)
    is_sweep_file, given = "sweep" in base, _parse_overrides(overrides)
    for key, value in given.items():
        _assign(base, key, copy.deepcopy(value))
    section = base.pop("sweep", None)
    settings = parse_section({} if section is None else section, SweepSettings, "sweep")
    if base.get("output") is None:
        raise InputError("Config key output is missing. Add it.")
    design = Design(settings, Place.at(parse_value(base["output"], Location, "output")))
    systems, rivals = settings.systems, {}
    if not systems:
        config = load_config(base)
        if not is_sweep_file and systems is settings.grid is settings.search is None:
            rivals = rival_systems(config, base["model"], given)
        systems = {config.model.name: {}, **rivals}
    # What the user typed outlives a system's changes. Rivals were made from it already.
    typed = {k: v for k, v in given.items() if settings.systems and k.split(".")[0] not in SHARED}
    repeats = grid_points(settings.repeat, "sweep.repeat")
    for name, system in systems.items():
        changes = dict(system or {})
        points = _points(settings, changes, f"sweep.systems.{name}")
        varied = [*points[0], *repeats[0]]
        _check_keys(changes, varied, given)
        design.notes += [
            f"The {who}'s {key} replaces the one that system {name!r} sets."
            for who, keys in (("command", typed), ("sweep", varied))
            for key in keys
            if _holds(changed({}, changes), key)
        ]
        for point in points:
            configs = [(each, changed(base, changes, typed, point, each)) for each in repeats]
            design.variants.append(Variant(name, point, configs, name in rivals))
    return design


def changed(raw: Raw, *changes: Values) -> Raw:
    """A copy. Whole sections are replaced first, so that their order in the file is free."""
    raw = copy.deepcopy(raw)
    for values in changes:
        for key in sorted(values, key=lambda key: key.count(".")):
            _assign(raw, key, copy.deepcopy(values[key]))
    return raw


def _points(settings: SweepSettings, system: Values, name: str) -> list[Values]:
    """Takes the system's own grid and search out of it. They multiply those of all systems."""
    factors = [
        grid_points(settings.grid, "sweep.grid"),
        grid_points(system.pop("grid", None), f"{name}.grid"),
        search_points(settings.search, "sweep.search"),
        search_points(system.pop("search", None), f"{name}.search"),
    ]
    _check_once(key for points in factors for key in points[0])
    joined = (dict(item for p in ps for item in p.items()) for ps in itertools.product(*factors))
    return list({repr(point): point for point in joined}.values())


def _check_keys(changes: Values, varied: list[str], given: Values) -> None:
    _check_once(varied)
    for key in [*changes, *varied]:
        if key == "train.seed":
            raise InputError("A sweep sets train.seed itself. List the seeds in sweep.seeds.")
        if key.split(".")[0] in SHARED:
            raise InputError(
                f"All trials of a sweep share {key}. Set it outside the sweep section."
            )
    for key in varied:
        if key in given:
            raise InputError(
                f"The sweep varies {key}, which the command sets too. Drop one of them."
            )


def _check_once(keys: Iterable[str]) -> None:
    for key, following in itertools.pairwise(sorted(keys)):
        if key == following:
            raise InputError(f"The sweep varies {key} in two places. Keep one of them.")


def _parse_overrides(overrides: Sequence[str]) -> Values:
    values: Values = {}
    for override in overrides:
        parsed: Any = {}
        apply_override(parsed, override)
        key = override.partition("=")[0]
        for name in key.split("."):
            parsed = parsed[name]
        values.pop(key, None)  # so that the last one is also applied last
        values[key] = parsed
    return values


def _assign(raw: Raw, dotted: str, value: Any) -> None:
    path = dotted.split(".")
    if path[0] == "sweep" and len(path) > 2:
        path = dotted.split(".", 1 + NESTING.get(path[1], 0))
    for name in path[:-1]:
        if raw.get(name) is None:
            raw[name] = {}
        raw = raw[name]
        if not isinstance(raw, dict):
            raise InputError(f"Cannot set {dotted}: {name} holds a value, not further keys.")
    raw[path[-1]] = value


def _holds(raw: Any, dotted: str) -> bool:
    for name in dotted.split("."):
        if not isinstance(raw, dict) or name not in raw:
            return False
        raw = raw[name]
    return True
