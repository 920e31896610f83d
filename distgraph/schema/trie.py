"""Metapaths that end alike share the lower levels of their ego graphs."""

from collections.abc import Iterable

from distgraph.schema.graph import Metapath


def trie_levels(metapaths: Iterable[Metapath]) -> list[Metapath]:
    """The distinct tails of the metapaths, each after its parent `tail[1:]`.

    An ego graph is encoded from its far end inwards, so a level is determined by the steps that
    remain below it. The tails are the nodes of a trie rooted at the far ends.
    """
    tails = {path[start:] for path in metapaths for start in range(len(path))}
    return sorted(tails, key=lambda tail: (len(tail), tail))
