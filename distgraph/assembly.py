"""The model and the task that a config describes."""

import torch

from distgraph.config import Config
from distgraph.models import find_model
from distgraph.models.base import Model, Needs
from distgraph.nn.group import Group
from distgraph.sampling.client import ShardClient
from distgraph.tasks import TASKS
from distgraph.tasks.base import Task


def configured(config: Config, client: ShardClient) -> ShardClient:
    undirected = client.schema.find_undirected(config.graph.undirected)
    return client.viewing(undirected=undirected, half=config.graph.precision == "half")


def assemble(config: Config, client: ShardClient, group: Group) -> tuple[Model, Task]:
    """The same weights on every worker, without disturbing the caller's generator."""
    client = configured(config, client)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.train.seed)
        task = TASKS[config.task.kind](config.task, client, group)
        needs = Needs(task.client, task.node_types, task.featureless)
        model = find_model(config.model.name)(config.model, needs)
        task.attach(config.model.width, model.relations)
    return model, task
