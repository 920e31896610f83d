"""The model and the task that a config describes."""

import msgspec
import torch

from distgraph.config import Config
from distgraph.models.base import Model, Needs
from distgraph.models.making import make_model
from distgraph.models.walking import WalkModel
from distgraph.models.weighing import averages, weight_notes, with_weights
from distgraph.nn.group import Group
from distgraph.sampling.client import ShardClient
from distgraph.sampling.routes import round_trips
from distgraph.tasks import TASKS
from distgraph.tasks.base import Task, TaskSettings
from distgraph.tasks.link_prediction import LinkPrediction, LinkPredictionSettings
from distgraph.tasks.links.protocol import LinkSettings, choose_targets
from distgraph.tasks.walked import Walked


def assemble(config: Config, client: ShardClient, group: Group) -> tuple[Model, Task]:
    """The same weights on every worker, without disturbing the caller's generator."""
    client = configured(config, client)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.train.seed)
        kind, settings = _task_for(config, client)
        task = kind(settings, client, group)
        needs = Needs(task.client, task.node_types, task.featureless)
        model = make_model(config.model, needs)
        if isinstance(model, WalkModel):
            trains_head = model.fuses or config.task.kind != "skip-gram"
            task = Walked(task, model.corpus, model.walked, trains_head=trains_head)
            task.settings = msgspec.convert(task.settings, type(config.task), from_attributes=True)
        task.attach(model.width, model.relations)
    walker = config.model if isinstance(model, WalkModel) else config.task
    task.notes += weight_notes(model, client, walks=getattr(walker, "weighted", None))
    return model, task


def outline_model(config: Config, client: ShardClient) -> Model:
    """The model alone, from a store that need have nothing but its manifest."""
    client = configured(config, client)
    kind, settings = _task_for(config, client)
    needs = Needs(client, kind.embedded_types(settings, client), kind.featureless)
    return make_model(config.model, needs)


def configured(config: Config, client: ShardClient) -> ShardClient:
    undirected = client.schema.find_undirected(config.graph.undirected)
    weighs = config.graph.weighted and averages(config.model)
    return client.viewing(
        undirected=undirected,
        half=config.graph.precision == "half",
        weighted=with_weights(client.store) if weighs else frozenset(),
    )


def _task_for(config: Config, client: ShardClient) -> tuple[type[Task], TaskSettings]:
    """A walk model brings its own walks, so of skip-gram only the judging by cosine is left."""
    task = config.task
    if type(task) is not LinkSettings:
        return TASKS[task.kind], task
    paths = round_trips(getattr(config.model, "metapaths", ()), client.schema, "model.metapaths")
    targets = choose_targets(task, client, all_by_default=True)
    if paths and task.target in (None, []):
        targets = sorted({step.relation for path in paths for step in path})
    settings = LinkPredictionSettings(**msgspec.structs.asdict(task), pair_features=False)
    return LinkPrediction, msgspec.structs.replace(settings, target=list(map(str, targets)))
