"""What `distgraph.load` returns."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from distgraph.arrays import Floats
from distgraph.reporting.events import ignore
from distgraph.sampling.ids import find_ids
from distgraph.serving.attention import attention_table
from distgraph.serving.embedding.embed import Tables, embed
from distgraph.serving.embedding.embedded import Embedded
from distgraph.serving.questions import Kept, Question
from distgraph.serving.trained import Trained


class Run:
    """A finished run. Nodes are named by the ids of the tables."""

    def __init__(
        self, run: str | os.PathLike[str], store: str | os.PathLike[str] | None = None
    ) -> None:
        self._trained = Trained(run, store)
        self._kept: Kept = {}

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

    def embed(self, tables: Tables, *, whole: bool = False) -> Embedded:
        """Vectors and labels for new nodes, and for known ones that have new edges.

        `tables` is a folder, or {"nodes": {type: table}, "edges": {name: table}}. With `whole`
        they are a complete graph, and all its nodes are embedded.
        """
        return embed(self._trained, tables, ignore, whole=whole)

    def predict(self, ids: Any = None, **about: Any) -> pa.Table:
        """Labels for these nodes, by default for all; or scores for `pairs`.

        Args:
            ids: one id, several, or the Path of a file of them.
            about: `pairs` (a file, a table or rows), `relation`, `node_type`, `task`, `names` and
                `unknown_ids`, as on the command line.
        """
        question = Question(self._trained, ids, **about)
        return _whole(question, question.predict())

    def recommend(
        self,
        ids: Any = None,
        k: int = 10,
        *,
        each: bool = False,
        reverse: bool = False,
        novel: bool = False,
        approximate: bool = False,
        explain: bool = False,
        reasons: int | None = 3,
        by: str | None = None,
        **about: Any,
    ) -> pa.Table:
        """The k best new pairs for each of these nodes or, with `each`, of all; else overall.

        An index is kept for the next call that differs only in its nodes.
        """
        question = Question(self._trained, ids, **about)
        explainer = question.explainer(by, reasons) if explain else None
        manner = {"reverse": reverse, "novel": novel, "approximate": approximate}
        return _whole(question, question.recommend(k, explainer, self._kept, each=each, **manner))

    def explain(
        self, ids: Any = None, *, by: str | None = None, reasons: int | None = None, **about: Any
    ) -> pa.Table:
        """For nodes or `pairs`: relations or views, by the fall in score when each is removed."""
        question = Question(self._trained, ids, **about)
        return _whole(question, question.explain(by, reasons))

    def attention(self, stage: str | None = None) -> pa.Table:
        """The mean weights of a stage, by default the last: outputs by relations or views."""
        return attention_table(self._trained.results, stage)[0]


def _whole(question: Question, pieces: Iterable[pa.Table]) -> pa.Table:
    table = pa.concat_tables(pieces)
    for note in question.remarks:
        warnings.warn(note, stacklevel=3)
    return table
