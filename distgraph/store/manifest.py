"""The manifest: written last, it names the build that a store holds and describes its files."""

import msgspec

from distgraph.errors import InputError
from distgraph.files import MANIFEST, Place, json_file
from distgraph.schema.graph import Relation, Schema

FORMAT = 1


class FeatureInfo(msgspec.Struct, frozen=True):
    width: int
    sparse: bool
    columns: list[str]
    """The table's columns, in the order in which they were joined."""


class NodeInfo(msgspec.Struct, frozen=True):
    name: str
    count: int
    features: FeatureInfo | None
    columns: list[str]
    """Which of `label` and `split` the targets file has."""


class RelationInfo(msgspec.Struct, frozen=True):
    relation: Relation
    count: int
    """Stored edges. Given non-edges and dropped rows are not among them."""
    max_degree: tuple[int, int]
    """Forward, then reverse."""
    columns: list[str]
    """Which optional columns, such as `split` and `weight`, the entries have."""
    held_out: int
    """Edges outside the training graph: valid, test and echo."""


class FileInfo(msgspec.Struct, frozen=True):
    size: int
    crc32: int


class InputFile(msgspec.Struct, frozen=True):
    name: str
    """From the folder of tables, if the file is in it."""
    size: int
    checksum: str
    """`sha256:...` or, for a large input in an object store, its version, such as `etag:...`."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    build: str
    """The folder, inside the store, that holds the files."""
    source: str
    """A digest of the input files and the settings, which tells whether a store is current."""
    fingerprint: str
    """A digest of the graph itself. It does not depend on the partition."""
    shards: int
    nodes: list[NodeInfo]
    """Sorted by name. Files are named by position here, so users' names never reach a path."""
    relations: list[RelationInfo]
    """Sorted by relation."""
    edge_cut: float
    shard_edges: list[int]
    notes: list[str]
    """What the build dropped, filled in or found odd, in words for the user."""
    files: dict[str, FileInfo]
    inputs: list[InputFile] = []
    sampled: bool = False
    """Whether `graph.sample` left nodes out."""

    @property
    def schema(self) -> Schema:
        return Schema(
            tuple(info.name for info in self.nodes),
            tuple(info.relation for info in self.relations),
        )


class _Version(msgspec.Struct):
    format: int


def read_manifest(store: Place) -> Manifest:
    place = store / MANIFEST
    try:
        content = place.read()
        version = msgspec.json.decode(content, type=_Version).format
        if version > FORMAT:
            raise InputError(
                f"{store} has store format {version}; this distgraph reads up to {FORMAT}. "
                "Upgrade distgraph."
            )
        return msgspec.json.decode(content, type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{store} is not a graph store: it has no {MANIFEST}. "
            "Make one with `distgraph build TABLES STORE`."
        ) from None
    except msgspec.DecodeError as error:
        raise InputError(
            f"{place} is not a store's manifest ({error}). Build into another folder."
        ) from None


def write_manifest(store: Place, manifest: Manifest) -> None:
    (store / MANIFEST).write(json_file(manifest))
