"""Read-only, memory-mapped access to a store."""

import errno
from functools import cached_property

import pyarrow as pa

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.schema.graph import Relation
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.cache import BuildCache
from distgraph.store.manifest import Manifest, NodeInfo, RelationInfo, read_manifest
from distgraph.store.transfer import pinned, storage_errors


class Store:
    """One build of a store. Files are mapped on first use, and remote ones fetched first."""

    def __init__(self, place: Place, manifest: Manifest | None = None) -> None:
        try:
            self.place = pinned(place)
            self.manifest = manifest or read_manifest(self.place)
        except storage_errors() as error:
            raise InputError(
                f"Cannot open {place}: {error}. Check the path, and its permissions or credentials."
            ) from None
        self.schema = self.manifest.schema
        self.kind = {name: number for number, name in enumerate(self.schema.node_types)}
        self.relation = {relation: number for number, relation in enumerate(self.schema.relations)}
        self._mapped: dict[str, pa.RecordBatch] = {}
        self._arrays: dict[tuple[str, str], Array] = {}

    def __reduce__(self) -> tuple[type["Store"], tuple[Place, Manifest]]:
        # Other processes get the same build, and map it themselves.
        return Store, (self.place, self.manifest)

    def node_info(self, node_type: str) -> NodeInfo:
        return self.manifest.nodes[self.kind[node_type]]

    def relation_info(self, relation: Relation) -> RelationInfo:
        return self.manifest.relations[self.relation[relation]]

    def ids(self, node_type: str) -> pa.Array:
        return self.columns(layout.ids(self.kind[node_type]))["id"]

    def array(self, file: str, column: str) -> Array:
        if (file, column) not in self._arrays:
            self._arrays[file, column] = to_numpy(self.columns(file)[column])
        return self._arrays[file, column]

    def columns(self, file: str) -> pa.RecordBatch:
        if file not in self._mapped:
            self._mapped[file] = self._map(file)
        return self._mapped[file]

    @cached_property
    def cache(self) -> BuildCache:
        """Where this machine keeps the files that it fetches."""
        return BuildCache(self.place, self.manifest.build)

    def _map(self, file: str) -> pa.RecordBatch:
        place, expected = self.place / self.manifest.build / file, self.manifest.files[file]
        try:
            path = place.path if place.is_local else self.cache.fetch(place, file, expected)
            mapping = pa.memory_map(str(path))
            if mapping.size() != expected.size:
                raise OSError(f"it has {mapping.size()} bytes, not {expected.size}")
            return pa.ipc.open_file(mapping).get_batch(0)
        except (*storage_errors(), pa.ArrowInvalid) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(
                    f"The disk of {self.cache.folder} has no room for {place}. "
                    "Set DISTGRAPH_CACHE to a folder on a larger one."
                ) from None
            raise InputError(
                f"Cannot read {place}: {error}. The store was damaged or rebuilt while in use; "
                f"if it stays so, remove {self.place} and build it again."
            ) from None
