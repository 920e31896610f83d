"""The section of a run with several tasks."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from distgraph.errors import InputError, suggestion
from distgraph.settings import Positive, parse_section, parse_value
from distgraph.tasks.base import Task, TaskSettings

FRACTIONS = ("valid_fraction", "test_fraction")


class MultiTaskSettings(TaskSettings, frozen=True, kw_only=True):
    tasks: dict[str, dict[str, Any]]
    """By name, a task's own section and its `weight`."""

    def __post_init__(self) -> None:
        parse_parts(self)  # refuses a bad one now


class Part(NamedTuple):
    kind: type[Task]
    settings: Any
    weight: float


def part_kind(key: str, section: Mapping[str, Any]) -> type[Task]:
    from distgraph.tasks import TASKS  # which lists this task too

    kinds = {name: kind for name, kind in TASKS.items() if name != "multi-task"}
    if (name := str(section.get("kind"))) not in kinds:
        raise InputError(f"Config key {key}.kind cannot be {name!r}. {suggestion(name, kinds)}")
    return kinds[name]


def splits_edges(settings: TaskSettings) -> bool:
    return hasattr(settings, "strict")


def parse_parts(settings: MultiTaskSettings) -> dict[str, Part]:
    if not settings.tasks:
        raise InputError("Config key task.tasks is empty. Give it a named section for each task.")
    parts: dict[str, Part] = {}
    shared: dict[str, float] = {}
    for name, section in settings.tasks.items():
        key = f"task.tasks.{name}"
        if not re.fullmatch(r"[\w-]{1,60}", name):
            raise InputError(f"A task cannot be named {name!r}. Use letters, digits, - and _.")
        kind, own = part_kind(key, section), {"split_seed": settings.split_seed, **section}
        weight = parse_value(own.pop("weight", 1), Positive, f"{key}.weight")
        parsed = parse_section(own, kind.settings_type, key)
        if splits_edges(parsed):
            # Edges are drawn once for all tasks, so the first one's fractions are the default.
            shared = shared or {field: getattr(parsed, field) for field in FRACTIONS}
            parsed = parse_section(shared | own, kind.settings_type, key)
        if getattr(parsed, "inductive", False):
            raise InputError(
                f"{key}.inductive hides nodes that the other tasks would train on. "
                "Remove it, or train that task alone."
            )
        parts[name] = Part(kind, parsed, weight)
    if sum(part.settings.kind == "skip-gram" for part in parts.values()) > 1:
        raise InputError("task.tasks has skip-gram twice. Keep one, and give it all metapaths.")
    return parts
