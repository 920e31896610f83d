"""The tasks, by the name that `task.kind` gives them."""

from distgraph.tasks.base import Task
from distgraph.tasks.node_classification import NodeClassification

TASKS: dict[str, type[Task]] = {"node-classification": NodeClassification}
