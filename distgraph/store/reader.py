"""Read-only, memory-mapped access to a store."""

import os
import shutil
import tempfile
import zlib
from pathlib import Path

import pyarrow as pa

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.schema.graph import Relation
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.manifest import FileInfo, Manifest, NodeInfo, RelationInfo, read_manifest


class Store:
    """One build of a store. Files are mapped on first use, and remote ones fetched first."""

    def __init__(self, place: Place, manifest: Manifest | None = None) -> None:
        self.place = place
        self.manifest = manifest or read_manifest(place)
        self.schema = self.manifest.schema
        self.kind = {name: number for number, name in enumerate(self.schema.node_types)}
        self.relation = {relation: number for number, relation in enumerate(self.schema.relations)}
        self._mapped: dict[str, pa.RecordBatch] = {}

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
        return to_numpy(self.columns(file)[column])

    def columns(self, file: str) -> pa.RecordBatch:
        if file not in self._mapped:
            self._mapped[file] = self._map(file)
        return self._mapped[file]

    def _map(self, file: str) -> pa.RecordBatch:
        place, expected = self.place / self.manifest.build / file, self.manifest.files[file]
        try:
            mapping = pa.memory_map(place.path) if place.is_local else _fetch(place, expected)
            if mapping.size() != expected.size:
                raise OSError(f"it has {mapping.size()} bytes, not {expected.size}")
            return pa.ipc.open_file(mapping).get_batch(0)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(
                f"Cannot read {place}: {error}. The store was damaged or rebuilt while in use; "
                f"if it stays so, remove {self.place} and build it again."
            ) from None


def describe_file(path: str | os.PathLike[str]) -> FileInfo:
    checksum = size = 0
    with Path(path).open("rb") as file:
        while block := file.read(1 << 20):
            checksum, size = zlib.crc32(block, checksum), size + len(block)
    return FileInfo(size, checksum)


def _fetch(place: Place, expected: FileInfo) -> pa.MemoryMappedFile:
    # The mapping outlives the file's name, so the copy disappears with the process.
    with tempfile.NamedTemporaryFile(prefix="distgraph-") as copy:
        with place.fs.open(place.path, "rb") as remote:
            shutil.copyfileobj(remote, copy, 1 << 24)
        copy.flush()
        if describe_file(copy.name) != expected:
            raise OSError("its checksum is wrong")
        return pa.memory_map(copy.name)
