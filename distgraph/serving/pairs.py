"""Pairs in several relations: as a question gives them, and as an answer's first columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes, chunks, offsets_from
from distgraph.sampling.client import ShardClient
from distgraph.sampling.pair_queries import Contacts, LinkedBy
from distgraph.schema.graph import Relation
from distgraph.serving.given import PAIRS, Given
from distgraph.serving.heads import rows_by_relation
from distgraph.serving.nodes import Directory
from distgraph.serving.trained import Trained
from distgraph.store.buffers import text_array, to_arrow
from distgraph.tasks.links.judges import PAIRS_AT_ONCE


@dataclass(frozen=True)
class MixedPairs:
    relations: Sequence[Relation]
    numbers: Array
    """Of each pair's relation."""
    src: Nodes
    dst: Nodes

    def __len__(self) -> int:
        return len(self.src)

    def __getitem__(self, index: Array) -> "MixedPairs":
        return MixedPairs(self.relations, self.numbers[index], self.src[index], self.dst[index])

    def by_relation(self) -> list[tuple[Relation, Array]]:
        """Each relation's rows. Without any pairs, those of the first."""
        numbers = np.unique(self.numbers) if len(self) else [0]
        return [(self.relations[n], np.flatnonzero(self.numbers == n)) for n in numbers]

    def by_types(self) -> list[tuple[Relation, Array]]:
        """The rows of all relations between two types, with one such relation."""
        groups: dict[tuple[str, str], list[int]] = {}
        for number, relation in enumerate(self.relations):
            groups.setdefault((relation.src, relation.dst), []).append(number)
        return [
            (self.relations[own[0]], np.flatnonzero(np.isin(self.numbers, own)))
            for own in groups.values()
        ]

    def columns(self, directory: Directory) -> dict[str, pa.Array]:
        schema, groups = directory.store.schema, self.by_types()
        ends = [
            in_order(
                [(rows, directory.columns(end, getattr(r, end), nodes[rows])) for r, rows in groups]
            )
            for end, nodes in (("src", self.src), ("dst", self.dst))
        ]
        names = text_array([schema.short_name(relation) for relation in self.relations])
        return ends[0] | {"relation": names.take(to_arrow(self.numbers))} | ends[1]

    def joined_by(self, client: ShardClient) -> Array:
        """[pairs, the graph's relations]: which have the pair, in any split and direction."""
        stored = client.as_stored()
        joined = np.zeros((len(self), len(stored.schema.relations)), np.bool_)
        for relation, rows in self.by_types():
            steps = stored.schema.steps_between(relation.src, relation.dst)
            found = stored.ask(LinkedBy(Contacts(steps)), self.src[rows], self.dst[rows])
            pairs, which = found.nonzero()
            numbers = np.array([client.store.relation[step.relation] for step in steps])
            joined[rows[pairs], numbers[which]] = True
        return joined

    def flags(self, client: ShardClient) -> dict[str, pa.Array]:
        """Whether the pair is known in its own relation, and the others in which it is."""
        joined, schema = self.joined_by(client), client.schema
        numbers = np.array([client.store.relation[relation] for relation in self.relations])
        own = np.arange(len(self)), numbers[self.numbers]
        known, joined[own] = joined[own], False
        names = text_array(list(map(schema.short_name, schema.relations)))
        others = lists_of(joined.sum(1), names.take(to_arrow(joined.nonzero()[1])))
        return {"known": to_arrow(known), "known_in": others}


def read_pairs(
    trained: Trained, directory: Directory, source: Any, relations: Sequence[Relation]
) -> Iterator[tuple[MixedPairs, Array]]:
    """In the order given and in pieces, with the number of the row that each pair is from."""
    for given in directory.read(source, PAIRS):
        for piece in chunks(
            np.arange(len(given.columns["src"])), PAIRS_AT_ONCE // _copies(given, relations)
        ):
            part, found, parts = given.take(piece), {}, []
            for relation, rows in rows_by_relation(trained, part, relations).items():
                key = relation if "relation" in part.columns else None
                if key not in found:
                    kinds = {"src": relation.src, "dst": relation.dst}
                    found[key] = directory.find(part.take(rows), kinds)
                kept, (src, dst) = found[key]
                parts.append((rows[kept], np.full(len(kept), relations.index(relation)), src, dst))
            rows, *columns = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(rows, kind="stable")
            yield MixedPairs(relations, *columns)[order], rows[order]


def _copies(given: Given, relations: Sequence[Relation]) -> int:
    return 1 if "relation" in given.columns else len(relations)


def in_order(parts: Sequence[tuple[Array, dict[str, pa.Array]]]) -> dict[str, pa.Array]:
    """Columns from pieces and their rows. Ids become text if some of them are."""
    order, columns = to_arrow(np.argsort(np.concatenate([rows for rows, _ in parts]))), {}
    for name in parts[0][1]:
        pieces = [own[name] for _, own in parts]
        if len({piece.type for piece in pieces}) > 1:
            pieces = [piece.cast(pa.large_string()) for piece in pieces]
        columns[name] = pa.concat_arrays(pieces).take(order)
    return columns


def lists_of(counts: Array, entries: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(offsets_from(counts)), entries)
