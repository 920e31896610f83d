"""One YAML file, with overrides, as typed and validated sections."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec
import yaml

from distgraph.building.settings import GraphSettings
from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import InputError, suggestion
from distgraph.files import Place
from distgraph.models import MODELS, find_model
from distgraph.models.base import ModelSettings
from distgraph.models.walking import WalkModel
from distgraph.publishing.settings import PublishSettings
from distgraph.reporting.exporter import MonitoringSettings
from distgraph.settings import Location, parse_section, parse_value
from distgraph.tasks import TASKS
from distgraph.tasks.base import Task, TaskSettings
from distgraph.tasks.links.protocol import LinkSettings
from distgraph.tasks.skip_gram import SkipGram, SkipGramSettings
from distgraph.tasks.walked import with_head_defaults
from distgraph.training.settings import TrainSettings

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


class GraphSection(GraphSettings, frozen=True, kw_only=True):
    """The build's settings, and those that only change how the built graph is read."""

    undirected: bool | list[str | int] = False
    precision: Literal["single", "half"] = "single"
    weighted: bool = True


class Config(msgspec.Struct, frozen=True, kw_only=True):
    graph: GraphSection
    model: ModelSettings
    task: TaskSettings
    train: TrainSettings
    cluster: ClusterSettings
    monitoring: MonitoringSettings
    publish: PublishSettings
    output: str


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """`overrides` are `dotted.key=value`. Paths are made absolute, for other processes."""
    raw = read_config(source)
    for override in overrides:
        apply_override(raw, override)
    if "sweep" in raw:
        raise InputError("The config has a sweep section. Run it with `distgraph sweep`.")
    for key in raw:
        if key not in Config.__struct_fields__:
            hint = suggestion(str(key), Config.__struct_fields__)
            raise InputError(f"Unknown config key {key}. {hint}")
    for key in ("graph", "model", "task", "output"):
        if raw.get(key) is None:
            raise InputError(f"Config key {key} is missing. Add it.")
    output = Place.at(parse_value(raw["output"], Location, "output"))
    graph = parse_section(raw["graph"], GraphSection, "graph")
    if not graph.tables and not graph.store:
        raise InputError("The config names no graph. Set graph.tables, or graph.store if built.")
    model, task = _parse_model_and_task(raw["model"], raw["task"])
    train = parse_section(_optional(raw, "train"), TrainSettings, "train")
    publish = parse_section(_optional(raw, "publish"), PublishSettings, "publish")
    return Config(
        graph=msgspec.structs.replace(
            graph,
            tables=_absolute(graph.tables),
            transforms=_absolute(graph.transforms),
            store=str(Place.at(graph.store) if graph.store else output / "graph"),
        ),
        model=model,
        task=task,
        train=msgspec.structs.replace(train, warm_start=_absolute(train.warm_start)),
        cluster=parse_section(_optional(raw, "cluster"), ClusterSettings, "cluster"),
        monitoring=parse_section(_optional(raw, "monitoring"), MonitoringSettings, "monitoring"),
        publish=msgspec.structs.replace(publish, to=_absolute(publish.to)),
        output=str(output),
    )


def read_config(source: ConfigSource) -> dict[str, Any]:
    """Unchecked, and the caller's to change."""
    return _plain(source) if isinstance(source, Mapping) else _read(source)


def dump_config(config: Config) -> str:
    return yaml.safe_dump(msgspec.to_builtins(config), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Plain YAML lets the last of two equal keys win without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, key in enumerate(keys):
            if key in keys[:position]:
                line = node.value[position][0].start_mark.line + 1
                raise yaml.YAMLError(f"line {line} repeats the key {key!r}. Keep one of them")
        return super().construct_mapping(node, deep)


def _read(location: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        raw = yaml.load(Place.at(location).read(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read the config {location}: {error.strerror or error}.") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"The config {location} is not valid YAML: {cause}.") from None
    if not isinstance(raw, dict):
        raise InputError(f"The config {location} must hold the keys graph, model, task and output.")
    return raw


def _plain(value: Any) -> Any:
    """A copy of a config given in Python, as YAML would have read it."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else copy.copy(value)


def apply_override(raw: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise InputError(f"Cannot understand {override!r}. Write it as in train.epochs=20.")
    *sections, last = dotted.split(".")
    for name in sections:
        if raw.get(name) is None:
            raw[name] = {}
        raw = raw[name]
        if not isinstance(raw, dict):
            raise InputError(f"Cannot set {dotted}: {name} holds a value, not further keys.")
    try:
        # A single value stays text until its key's type is known, so output=007 is a folder.
        structured = text.startswith(("[", "{", '"', "'")) or text == "null"
        raw[last] = yaml.safe_load(text) if structured else text
    except yaml.YAMLError:
        raise InputError(
            f"The value in {override!r} is not valid YAML. Check its brackets."
        ) from None


def _absolute(location: str | None) -> str | None:
    return location and str(Place.at(location))


def _optional(raw: Mapping[str, Any], key: str) -> object:
    return {} if raw.get(key) is None else raw[key]


def _parse_model_and_task(model: Any, task: Any) -> tuple[ModelSettings, TaskSettings]:
    kind = _find_task(_choice(task, "task", "kind", TASKS))
    chosen = find_model(_choice(model, "model", "name", MODELS))
    task_type = kind.settings_type
    if not issubclass(chosen, WalkModel):
        model = {**kind.defaults_of_model(task), **model}
    elif kind is SkipGram:
        task_type, (model, task) = LinkSettings, _walks_to_model(model, task, chosen)
    else:
        task = with_head_defaults(task)
    settings = parse_section(task, task_type, "task")
    return parse_section(model, chosen.settings_type, "model"), settings


def _walks_to_model(
    model: Mapping[str, Any], task: Mapping[str, Any], chosen: type[WalkModel]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A walk model has skip-gram's keys itself. They may be written in either section."""
    moved = {key: task[key] for key in task if key in SkipGramSettings.__struct_fields__}
    moved = {key: moved[key] for key in moved if key not in LinkSettings.__struct_fields__}
    for key in moved:
        if key not in chosen.settings_type.__struct_fields__:
            raise InputError(f"Config key task.{key} is not used by {model['name']}. Remove it.")
        if key in model:
            raise InputError(f"Config keys task.{key} and model.{key} are the same. Keep one.")
    return {**model, **moved}, {key: task[key] for key in task if key not in moved}


def _choice(raw: object, section: str, key: str, choices: Iterable[str]) -> str:
    """The `key` that decides which other keys its section may have."""
    if not isinstance(raw, Mapping) or key not in raw:
        raise InputError(
            f"Config key {section}.{key} is missing. Set it to one of: {', '.join(choices)}."
        )
    return str(raw[key])


def _find_task(kind: str) -> type[Task]:
    if kind not in TASKS:
        raise InputError(f"Config key task.kind cannot be {kind!r}. {suggestion(kind, TASKS)}")
    return TASKS[kind]
