"""A question to a run, from `Run` or from a command. Its answer comes in pieces."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from distgraph.errors import InputError
from distgraph.serving.explaining import Explainer
from distgraph.serving.heads import RelationNames, pair_head
from distgraph.serving.links import Links
from distgraph.serving.nodes import Directory, NameFiles
from distgraph.serving.predicting import predict_nodes, predict_pairs
from distgraph.serving.recommending import Recommender, rank
from distgraph.serving.trained import Trained
from distgraph.tasks.links.task import LinkTask

Kept = dict[object, Recommender]


class Question:
    def __init__(
        self,
        trained: Trained,
        ids: Any = None,
        *,
        pairs: Any = None,
        node_type: str | None = None,
        relation: RelationNames = None,
        task: str | None = None,
        names: NameFiles = None,
        unknown_ids: str = "refuse",
    ) -> None:
        if ids is not None and pairs is not None:
            raise InputError("Ask about either nodes or pairs, not both.")
        if unknown_ids not in ("refuse", "drop"):
            raise InputError(f"--unknown-ids is {unknown_ids!r}. Choose refuse or drop.")
        self._trained, self._ids, self._pairs = trained, ids, pairs
        self._type, self._relation, self._task = node_type, relation or None, task
        self._directory = Directory(trained.store, names, drop_unknown=unknown_ids == "drop")
        self.notes: list[str] = []
        """About the answer, whose metadata say the same."""

    @property
    def remarks(self) -> list[str]:
        """What was left out of the question. Complete once the answer has been read."""
        return self._directory.notes

    def predict(self) -> Iterator[pa.Table]:
        trained, directory = self._trained, self._directory
        if self._is_of_pairs():
            return predict_pairs(trained, directory, self._pairs, self._relation, self._task)
        return predict_nodes(trained, directory, self._ids, self._type, self._task)

    def explain(self, by: str | None, reasons: int | None) -> Iterator[pa.Table]:
        explainer = Explainer(self._trained, self._directory, by, reasons)
        if self._is_of_pairs():
            return explainer.given_pairs(self._pairs, self._relation, self._task)
        if self._ids is None:
            raise InputError("Name a node or a pair to explain, or use `recommend --explain`.")
        return explainer.nodes(self._ids, self._type, self._task)

    def explainer(self, by: str | None, reasons: int | None) -> Explainer:
        return Explainer(self._trained, self._directory, by, reasons)

    def recommend(
        self, k: int, explainer: Explainer | None, kept: Kept, *, each: bool, **manner: bool
    ) -> Iterator[pa.Table]:
        """`manner` is that of a `Recommender`. The last one stays in `kept`."""
        head, relations = pair_head(self._trained, self._relation, self._task, ranking=True)
        assert isinstance(head, LinkTask)
        if self._pairs is not None:
            raise InputError("To score given pairs, use `predict`.")
        if each and self._ids is not None:
            raise InputError("Name nodes or ask for all, not both.")
        if self._type is not None:
            self._trained.store.schema.check_node_type(self._type, "--type")
            relations = [
                r for r in relations if self._type == (r.dst if manner["reverse"] else r.src)
            ]
            if not relations:
                raise InputError(
                    f"No predicted relation {'ends' if manner['reverse'] else 'starts'} at "
                    f"{self._type!r}. Remove --type, or see --reverse."
                )
        if (key := (head, *relations, k, *manner.items())) not in kept:
            kept.clear()
            kept[key] = Recommender(Links(self._trained, head), relations, k, **manner)
        recommender, metadata = kept[key], {"ranking": "exact"}
        if recommender.recall is not None:
            metadata = {"ranking": "approximate", "sampled_recall": f"{recommender.recall:.4f}"}
            self.notes.append(f"Approximate. Recall on a sample: {recommender.recall:.3f}.")
        elif manner["approximate"]:
            self.notes.append("An index would not be quicker here, so the ranking is exact.")
        for ranked in rank(recommender, self._directory, self._ids, each=each):
            table = ranked.table(self._directory, recommender.links)
            for piece in explainer.pairs(head, ranked.pairs, table) if explainer else [table]:
                yield piece.replace_schema_metadata(metadata)

    def _is_of_pairs(self) -> bool:
        if self._pairs is None and self._relation is not None:
            raise InputError("--relation goes with pairs. Give some, or remove it.")
        if self._pairs is not None and self._type is not None:
            raise InputError("--type goes with nodes. For pairs, use --relation.")
        return self._pairs is not None
