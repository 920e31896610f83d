"""Where the data set writers import `pair_keys` from."""

from distgraph.store.echoes import pair_keys

__all__ = ["pair_keys"]
