"""The tasks, by the name that `task.kind` gives them."""

from distgraph.tasks.base import Task
from distgraph.tasks.link_prediction import LinkPrediction
from distgraph.tasks.node_classification import NodeClassification
from distgraph.tasks.skip_gram import SkipGram

TASKS: dict[str, type[Task]] = {
    "link-prediction": LinkPrediction,
    "node-classification": NodeClassification,
    "skip-gram": SkipGram,
}
