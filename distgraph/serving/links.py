"""What scoring pairs needs of a run that was judged on held-out edges."""

from distgraph.arrays import Floats, Nodes
from distgraph.sampling.pair_features import PairCounter
from distgraph.schema.graph import Relation
from distgraph.serving.trained import Trained
from distgraph.tasks.links.judges import MODEL, Judges
from distgraph.tasks.links.task import LinkTask


class Links:
    def __init__(self, trained: Trained, task: LinkTask) -> None:
        self.client, self.scorer, self.targets = (
            trained.task.final_client,
            task.scorer,
            task.targets,
        )
        self.embeddings, self.counter = trained.embeddings, PairCounter(self.client)
        self._judges: dict[tuple[str, str], Judges] = {}

    def score(self, relation: Relation, src: Nodes, dst: Nodes) -> Floats:
        """As the evaluation does."""
        if (ends := (relation.src, relation.dst)) not in self._judges:
            rows = {kind: self.embeddings(kind) for kind in ends}
            self._judges[ends] = Judges(self.client, rows, self.scorer, self.counter)
        return self._judges[ends].score(relation, src, dst)[MODEL]
