"""Builds a store from tables, unless it is current."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distgraph.building.memory import memory_budget
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.discovery import discover
from distgraph.ingest.stamps import stamp_inputs
from distgraph.store.crew import Executor, InProcess, crew_for
from distgraph.store.manifest import FORMAT, Manifest
from distgraph.store.reader import Store
from distgraph.store.transfer import pinned, storage_errors
from distgraph.store.transforms import read_transforms
from distgraph.store.versions import draft_build, existing_manifest, is_intact, remove_debris
from distgraph.threads import limit_libraries

MAX_SHARDS = 2**16 - 1
RULES = 3
"""Raise this when the same tables come to give another graph, so that stores are rebuilt."""


def build_store(
    settings: GraphSettings,
    shards: int,
    *,
    accept: Callable[[Manifest], None] | None = None,
    progress: Callable[[str], None] | None = None,
    executor: Executor | None = None,
) -> Store:
    """On any error, the earlier store stays as it was.

    Args:
        accept: sees a new build's manifest before it replaces the old one, and may raise.
            It is not called when the store is current.
        progress: receives the name of each stage as it starts.
        executor: runs the build's tasks, by default in this process. It does not change the store.
    """
    tables, store = _places(settings, shards)
    executor = executor or InProcess()
    memory = memory_budget(settings.memory, executor.processes)
    with _reported(tables, store):
        inputs = discover(tables)
        stamp = stamp_inputs(inputs)
        source = _source(settings, shards, stamp)
        if current := _current(store, source):
            remove_debris(store)
            return current

        from distgraph.building.stages import write_build  # a current store needs no Numba

        limit_libraries()
        with draft_build(store) as draft, crew_for(draft, executor, memory) as crew:
            report = progress or (lambda _: None)
            crew.notes.extend(inputs.notes)
            manifest = write_build(crew, inputs, settings, shards, source, report)
            if stamp_inputs(discover(tables)) != stamp:
                raise InputError(f"{tables} changed while it was read. Build when it is complete.")
            if accept:
                accept(manifest)
            draft.commit(manifest)
    return Store(store, manifest)


def current_store(settings: GraphSettings, shards: int) -> Store | None:
    """The store, if `build_store` would leave it as it is."""
    tables, store = _places(settings, shards)
    with _reported(tables, store):
        return _current(store, _source(settings, shards, stamp_inputs(discover(tables))))


def check_shards(shards: int) -> None:
    if not 1 <= shards <= MAX_SHARDS:
        raise InputError(f"A store cannot have {shards} shards. Choose from 1 to {MAX_SHARDS}.")


def _source(settings: GraphSettings, shards: int, stamp: object) -> str:
    recipe = FORMAT, RULES, stamp, shards, settings.unknown_ids, settings.missing_features
    saved = settings.transforms and read_transforms(Place.at(settings.transforms))
    return hashlib.sha256(repr((recipe, settings.features, saved)).encode()).hexdigest()


def _current(store: Place, source: str) -> Store | None:
    earlier = existing_manifest(store)
    is_current = earlier and earlier.source == source and is_intact(store, earlier)
    return Store(store, earlier) if is_current else None


@contextmanager
def _reported(tables: Place, store: Place) -> Iterator[None]:
    try:
        yield
    except storage_errors() as error:
        raise InputError(
            f"Cannot build {store} from {tables}: {error}. "
            "Check the paths, their permissions or credentials, and the free disk space."
        ) from None


def _places(settings: GraphSettings, shards: int) -> tuple[Place, Place]:
    if settings.tables is None or settings.store is None:
        raise InputError("Building a graph needs both graph.tables and graph.store. Set them.")
    check_shards(shards)
    tables, store = Place.at(settings.tables), Place.at(settings.store)
    for folder in (tables / "nodes", tables / "edges"):
        if f"{store}/".startswith(f"{folder}/"):
            raise InputError(
                f"The store {store} would be read as a table. Put it outside {folder}."
            )
    with _reported(tables, store):
        return pinned(tables), pinned(store)
