"""DBLP, IMDb and Last.fm as prepared for MAGNN (Fu et al., WWW 2020)."""

import io
from typing import Any

import numpy as np

from distgraph.arrays import Array
from distgraph.datasets.columns import Tables, edge_table, split_codes, table
from distgraph.datasets.source import Source
from distgraph.schema.graph import Relation, Split


def dblp(source: Source) -> Tables:
    features = {
        "author": _sparse(source, "features_0.npz").toarray(),
        "paper": _sparse(source, "features_1.npz").toarray(),
        "term": source.arrays("features_2.npy"),
        "conference": None,
    }
    relations = [
        Relation("author", "writes", "paper"),
        Relation("paper", "has_term", "term"),
        Relation("paper", "published_in", "conference"),
    ]
    return _labelled_graph(source, features, relations)


def imdb(source: Source) -> Tables:
    features = {
        name: _sparse(source, f"features_{kind}.npz").toarray()
        for kind, name in enumerate(("movie", "director", "actor"))
    }
    relations = [Relation("movie", "directed_by", "director"), Relation("movie", "stars", "actor")]
    return _labelled_graph(source, features, relations)


def lastfm(source: Source) -> Tables:
    # The files count from 1, and MAGNN's graph from 0.
    listens = source.integers("user_artist.dat", separator="\t")[:, :2] - 1
    friends = source.integers("user_user(original).dat", "user_user.dat", separator="\t") - 1
    tagged = source.integers("artist_tag.dat", separator="\t") - 1
    counts = {
        "user": max(listens[:, 0].max(), friends.max()) + 1,
        "artist": max(listens[:, 1].max(), tagged[:, 0].max()) + 1,
    }
    tagged, times = np.unique(tagged, axis=0, return_counts=True)
    tagged = tagged[times > 1]
    tags, tagged[:, 1] = np.unique(tagged[:, 1], return_inverse=True)
    for name, count in {**counts, "tag": len(tags)}.items():
        yield f"nodes/{name}", table(id=np.arange(count))
    # MV-HetGNN's split has the sizes of MAGNN's with train and test exchanged.
    split = _splits(source, len(listens), (Split.TEST, Split.VALID, Split.TRAIN))
    yield "edges/user__listens_to__artist", edge_table(listens, split=split)
    yield "edges/user__friend_of__user", edge_table(np.unique(np.sort(friends), axis=0))
    yield "edges/artist__tagged__tag", edge_table(tagged)


def _labelled_graph(
    source: Source, features: dict[str, Array | None], relations: list[Relation]
) -> Tables:
    """One matrix links all nodes, type after type. The first type has the labels."""
    adjacency, kinds = _sparse(source, "adjM.npz"), source.arrays("node_types.npy")
    members = {name: np.flatnonzero(kinds == kind) for kind, name in enumerate(features)}
    for kind, (name, values) in enumerate(features.items()):
        columns: dict[str, Array] = {"id": np.arange(len(members[name]))}
        if kind == 0:
            columns["label"] = source.arrays("labels.npy").astype(np.int64)
            order = Split.TRAIN, Split.VALID, Split.TEST
            columns["split"] = _splits(source, len(members[name]), order)
        if values is not None:
            columns["features"] = values
        yield f"nodes/{name}", table(**columns)
    for relation in relations:
        block = adjacency[members[relation.src]][:, members[relation.dst]]
        yield f"edges/{relation}", edge_table(np.stack(block.nonzero(), axis=1))


def _splits(source: Source, count: int, roles: tuple[Split, Split, Split]) -> Array:
    rows = source.arrays("train_val_test_idx.npz")
    members = (rows["train_idx"], rows["val_idx"], rows["test_idx"])
    return split_codes(count, dict(zip(roles, members, strict=True)))


def _sparse(source: Source, name: str) -> Any:
    import scipy.sparse  # type: ignore[import-untyped, unused-ignore]

    return scipy.sparse.load_npz(io.BytesIO(source.read(name))).tocsr().astype(np.float32)
