"""The graphs of RAHMeN's paper: one node type, and an edge table for each relation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, pair_keys
from distgraph.datasets.columns import Tables, edge_table, table
from distgraph.datasets.source import Source
from distgraph.errors import InputError
from distgraph.ingest.cells import read_exists, read_splits
from distgraph.ingest.folders import split_files
from distgraph.ingest.ids import read_ids
from distgraph.ingest.mapping import TableSettings
from distgraph.ingest.table import Table
from distgraph.schema.graph import Split
from distgraph.store.buffers import to_numpy

TWITTER_LAYERS = ("reply", "mention", "retweet")
TISSUES = (
    "blood",
    "brain",
    "central_nervous_system",
    "fetus",
    "heart",
    "kidney",
    "leukocyte",
    "lung",
    "nervous_system",
    "testis",
)


def gatne(source: Source, node_type: str, needs_train: bool = True) -> Tables:
    """GATNE's train.txt, valid.txt and test.txt, row for row."""
    splits = [Split.VALID, Split.TEST]
    if needs_train or source.find("train.txt"):
        splits.insert(0, Split.TRAIN)
    for relation, rows in _given_rows(source, splits).items():
        yield f"edges/{node_type}__{relation}__{node_type}", _split_table(rows)


def twitter(source: Source) -> Tables:
    """A prepared split if the source has one. Otherwise the graph, unsplit, from SNAP's files."""
    if source.find("train.txt"):
        yield from gatne(source, "user")
        return
    layers = {
        name: source.integers(f"higgs-{name}_network.edgelist", separator=" ")[:, :2]
        for name in TWITTER_LAYERS
    }
    users = np.unique(layers["reply"])
    layers = {name: pairs[np.isin(pairs, users).all(axis=1)] for name, pairs in layers.items()}
    links = np.searchsorted(users, np.concatenate(list(layers.values())))
    kept = users[_largest_component(links, len(users))]
    for name, pairs in layers.items():
        yield f"edges/user__{name}__user", edge_table(pairs[np.isin(pairs[:, 0], kept)])


def tissue_ppi(source: Source) -> Tables:
    for tissue in TISSUES:
        yield f"edges/protein__{tissue}__protein", edge_table(_layer(source, tissue))


def tissue_ppi_inductive(source: Source) -> Tables:
    hidden = source.integers("hidden_nodes.txt", separator=" ")[:, 0]
    given = _given_rows(source, [Split.VALID, Split.TEST])
    proteins = [hidden]
    for tissue in TISSUES:
        pairs, held = _layer(source, tissue), given[tissue]
        splits, exists = np.full(len(pairs), Split.TRAIN), held[:, 2] == 1
        for split in (Split.VALID, Split.TEST):
            positives = held[exists & (held[:, 3] == split)]
            splits[np.isin(_undirected(pairs), _undirected(positives))] = split
        rows = np.vstack([np.column_stack([pairs, np.ones_like(splits), splits]), held[~exists]])
        proteins.append(rows[:, :2].ravel())
        yield f"edges/protein__{tissue}__protein", _split_table(rows)
    ids = np.unique(np.concatenate(proteins))
    roles = np.where(np.isin(ids, hidden), Split.TEST, Split.TRAIN)
    yield "nodes/protein", table(id=ids, split=roles)


def _given_rows(source: Source, splits: list[Split]) -> dict[str, Array]:
    """By relation, rows of src, dst, exists and split, from lines `relation src dst [exists]`."""
    names = [split.name.lower() for split in splits]
    files = split_files(
        source.place, {n: source.file(f"{n}.txt") for n in names}, TableSettings(layout="gatne")
    )
    parts: dict[str, list[Array]] = {}
    try:
        lines = Table(files, ("src", "dst"), 1 << 19)
        for batch in lines.batches(lines.columns):
            ends = [to_numpy(read_ids(batch, end).cast(pa.int64())) for end in ("src", "dst")]
            rows = np.column_stack([*ends, read_exists(batch), read_splits(batch)])
            relations = pc.dictionary_encode(batch.columns["relation"])
            for code, relation in enumerate(relations.dictionary.to_pylist()):
                parts.setdefault(relation, []).append(rows[to_numpy(relations.indices) == code])
    except InputError as error:
        raise ValueError(str(error)) from None  # the remedy is another copy, not a setting
    if odd := [name for name in parts if not name.replace("_", "").isalnum()]:
        raise ValueError(f"{odd[0]!r} is not a relation's name")
    return {relation: np.concatenate(rows) for relation, rows in parts.items()}


def _split_table(rows: Array) -> pa.Table:
    return edge_table(rows, split=rows[:, 3], exists=rows[:, 2] == 1)


def _layer(source: Source, tissue: str) -> Array:
    return np.array(source.read(f"{tissue}.edgelist").split(), np.int64).reshape(-1, 2)


def _undirected(pairs: Array) -> Array:
    return pair_keys(pairs[:, 0], pairs[:, 1], either_way=True)


def _largest_component(links: Array, count: int) -> Array:
    import scipy.sparse  # type: ignore[import-untyped, unused-ignore]

    graph = scipy.sparse.coo_matrix((np.ones(len(links)), tuple(links.T)), (count, count))
    _, component = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return component == np.bincount(component).argmax()
