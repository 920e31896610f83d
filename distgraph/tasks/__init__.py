"""The tasks, by the name that `task.kind` gives them."""

from distgraph.tasks.base import Task
from distgraph.tasks.edge_classification import EdgeClassification
from distgraph.tasks.edge_regression import EdgeRegression
from distgraph.tasks.link_prediction import LinkPrediction
from distgraph.tasks.multi_label import MultiLabelClassification
from distgraph.tasks.multi_task import MultiTask
from distgraph.tasks.node_classification import NodeClassification
from distgraph.tasks.node_regression import NodeRegression
from distgraph.tasks.skip_gram import SkipGram

TASKS: dict[str, type[Task]] = {
    "edge-classification": EdgeClassification,
    "edge-regression": EdgeRegression,
    "link-prediction": LinkPrediction,
    "multi-label-classification": MultiLabelClassification,
    "multi-task": MultiTask,
    "node-classification": NodeClassification,
    "node-regression": NodeRegression,
    "skip-gram": SkipGram,
}
