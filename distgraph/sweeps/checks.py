"""Check every run of a sweep before any starts, building each graph once."""

import hashlib
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from distgraph.config import Config, load_config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.models import MODELS, find_model
from distgraph.pipeline import resolve
from distgraph.reporting.events import Began, Observer
from distgraph.sampling.client import ShardClient
from distgraph.store.fingerprint import digest_of
from distgraph.store.reader import Store
from distgraph.sweeps.design import Design, Raw, Variant, changed
from distgraph.sweeps.schedule import built_graph
from distgraph.sweeps.trial import Trial

EXAM_KEYS = (
    "target",
    "split_seed",
    "valid_fraction",
    "test_fraction",
    "label",
    "folds",
    "fold",
    "strict",
    "inductive",
    "eval_negatives",
)
"""The task's keys that decide what validation asks."""
BESIDE_IDENTITY = ("seed", "checkpoint_seconds", "deadline")
PACKAGE = Path(__file__).parents[1]
Recipe = tuple[object, ...]


@dataclass(frozen=True)
class Candidate:
    """A variant that has passed its checks."""

    variant: Variant
    trials: list[Trial]
    config: Config
    """Of its first trial, as the user would run it."""
    shards: int
    exam: str
    """Equal for candidates whose validation scores can be compared."""


def check_design(design: Design, observe: Observer) -> list[Candidate]:
    """Mistakes that need no graph to be found come first, since a build can take long."""
    loaded = []
    for variant in design.variants:
        with _checking(variant, design):
            loaded.append((variant, [(raw, load_config(raw)) for _, raw in variant.configs]))
    stores = _open_stores([pair for _, pairs in loaded for pair in pairs], design.output, observe)
    observe(Began("Checking every trial's config"))
    candidates = []
    for variant, pairs in loaded:
        with _checking(variant, design):
            configs = [(config, stores[_recipe(config)]) for _, config in pairs]
            candidates.append(_candidate(design, variant, configs))
    return candidates


@contextmanager
def _checking(variant: Variant, design: Design) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not variant.optional:
            raise InputError(f"{variant.label}: {error}") from None
        design.notes.append(f"{variant.label} is left out: {error}")


def _candidate(design: Design, variant: Variant, configs: list[tuple[Config, Store]]) -> Candidate:
    trials: list[Trial] = []
    exams, seeds = [], design.settings.seeds
    for (repeat, raw), (config, store) in zip(variant.configs, configs, strict=True):
        resolved = resolve(config, ShardClient(store))
        graph = store.manifest.fingerprint
        exams.append([graph, *(getattr(resolved.task, key, None) for key in EXAM_KEYS)])
        first, slug = config.train.seed, re.sub(r"[^\w-]+", "-", config.model.name)[-40:]
        identity = _identity(resolved, graph)
        for seed in range(first, first + seeds) if isinstance(seeds, int) else dict.fromkeys(seeds):
            place = design.output / "trials" / f"{slug}-{identity}-{seed}"
            own = {"graph.tables": None, "graph.store": str(store.place), "output": str(place)}
            # Nobody scrapes a trial's folder, and stopping the server takes half a second.
            quiet: dict[str, Any] = {} if raw.get("monitoring") else {"monitoring.enabled": False}
            if trials and design.settings.keep != "all":
                quiet["monitoring.report"] = False  # only a first trial's can be kept
            quiet |= {"publish": None} if raw.get("publish") else {}  # a trial is not a release
            trials.append(Trial(changed(raw, own | quiet | {"train.seed": seed}), seed, repeat))
    config, store = configs[0]
    alone = msgspec.structs.replace(
        config,
        graph=msgspec.structs.replace(config.graph, store=str(store.place)),
        train=msgspec.structs.replace(config.train, seed=trials[0].seed),
    )
    return Candidate(variant, trials, alone, store.manifest.shards, digest_of(exams))


def _identity(resolved: Config, graph: str) -> str:
    """A digest of all that decides a trial's results, apart from its seed."""
    values = msgspec.structs.asdict(resolved.train)
    train = {key: values[key] for key in values if key not in BESIDE_IDENTITY}
    reading = resolved.graph.undirected, resolved.graph.precision, resolved.graph.weighted
    code = _package_code(), _own_code(resolved.model.name)
    parts = graph, reading, resolved.model, resolved.task, train, code
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]


@cache
def _package_code() -> str:
    """The source and not the version number, which stays the same while a checkout is edited."""
    sources = sorted(PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()


def _own_code(name: str) -> list[bytes]:
    """The files that define a user's model and its bases."""
    if name in MODELS:
        return []
    modules = (inspect.getmodule(kind) for kind in find_model(name).__mro__)
    own = (m for m in modules if m and m.__name__.split(".")[0] not in ("distgraph", "torch"))
    return [Path(file).read_bytes() for module in own if (file := vars(module).get("__file__"))]


def _recipe(config: Config) -> Recipe:
    graph = config.graph
    return graph.store, graph.tables, graph.transforms, graph.recipe()


def _open_stores(
    loaded: list[tuple[Raw, Config]], output: Place, observe: Observer
) -> dict[Recipe, Store]:
    """Systems nearly always share one. If they build others, each gets a place in the output."""
    distinct = {_recipe(config): (raw["graph"].get("store"), config) for raw, config in loaded}
    placed: dict[Recipe, Config] = {}
    for recipe, (named, config) in distinct.items():
        if sum(other[0] == recipe[0] for other in distinct) > 1:
            if named:
                raise InputError(
                    f"The sweep builds different graphs, but graph.store is {named} for all of "
                    "them. Leave the key out, or give each system its own."
                )
            place = str(output / "graphs" / digest_of(recipe[1:])[:12])
            graph = msgspec.structs.replace(config.graph, store=place)
            config = msgspec.structs.replace(config, graph=graph)
        placed[recipe] = config
    return {recipe: built_graph(config, observe) for recipe, config in placed.items()}
