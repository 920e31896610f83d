"""Builds a store from tables, unless it is current."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from distgraph.building.inputs import find_inputs
from distgraph.building.memory import memory_budget
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.stamps import Stamp, stamp_inputs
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
        inputs = find_inputs(settings, tables)
        stamp = stamp_inputs(inputs)
        source = _source(settings, shards, stamp)
        if current := _current(store, source):
            remove_debris(store)
            return current
        _protect_whole_graph(settings, store)

        from distgraph.building.stages import write_build  # a current store needs no Numba

        limit_libraries()
        with (
            draft_build(store) as draft,
            crew_for(draft, executor, memory) as crew,
            stamp.checksums() as checksums,
        ):
            report = progress or (lambda _: None)
            crew.notes.extend(inputs.notes)
            manifest = write_build(crew, inputs, settings, shards, source, report)
            manifest = replace(manifest, inputs=checksums(), sampled=_is_sample(settings))
            if stamp_inputs(find_inputs(settings, tables)).digest != stamp.digest:
                raise InputError(f"{tables} changed while it was read. Build when it is complete.")
            if accept:
                accept(manifest)
            draft.commit(manifest)
    return Store(store, manifest)


def current_store(settings: GraphSettings, shards: int) -> Store | None:
    """The store, if `build_store` would leave it as it is."""
    tables, store = _places(settings, shards)
    with _reported(tables, store):
        stamp = stamp_inputs(find_inputs(settings, tables))
        return _current(store, _source(settings, shards, stamp))


def check_shards(shards: int) -> None:
    if not 1 <= shards <= MAX_SHARDS:
        raise InputError(f"A store cannot have {shards} shards. Choose from 1 to {MAX_SHARDS}.")


def _source(settings: GraphSettings, shards: int, stamp: Stamp) -> str:
    saved = settings.transforms and read_transforms(Place.at(settings.transforms))
    recipe = FORMAT, RULES, stamp.digest, shards, settings.recipe(), saved
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


def _is_sample(settings: GraphSettings) -> bool:
    shares = settings.sample.values() if isinstance(settings.sample, dict) else [settings.sample]
    return any(share < 1 for share in shares)


def _protect_whole_graph(settings: GraphSettings, store: Place) -> None:
    if _is_sample(settings) and (earlier := existing_manifest(store)) and not earlier.sampled:
        raise InputError(
            f"{store} holds a whole graph, which a sample would replace. "
            "With graph.sample, name another store and output."
        )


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
