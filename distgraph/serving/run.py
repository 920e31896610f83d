"""What `distgraph.load` returns."""

import os
from typing import Any

from distgraph.arrays import Floats
from distgraph.sampling.ids import find_ids
from distgraph.serving.trained import Trained


class Run:
    """A finished run. Nodes are named by the ids of the tables."""

    def __init__(
        self, run: str | os.PathLike[str], store: str | os.PathLike[str] | None = None
    ) -> None:
        self._trained = Trained(run, store)

    @property
    def version(self) -> str:
        return self._trained.manifest.version

    @property
    def metrics(self) -> dict[str, Any]:
        return self._trained.metrics

    def embeddings(self, node_type: str, ids: Any) -> Floats:
        """The exported vectors: [ids, width], or [ids, relations, width]."""
        rows = self._trained.embeddings(node_type)
        return rows.fetch(find_ids(self._trained.store.ids(node_type), ids, node_type))
