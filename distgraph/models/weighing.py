"""Which relations' weights weigh a model's messages, and a note on those that do not."""

from collections.abc import Iterator

from distgraph.models import find_model
from distgraph.models.base import Model, ModelSettings
from distgraph.models.gat import Gat
from distgraph.models.han import Han
from distgraph.models.hgt import Hgt
from distgraph.models.magnn import Magnn
from distgraph.models.walking import WalkModel
from distgraph.sampling.client import ShardClient
from distgraph.sampling.stages import Along, AttributeMean, Instances, needed_stages
from distgraph.sampling.weighing import is_weighed
from distgraph.schema.graph import Relation
from distgraph.store.reader import Store


def with_weights(store: Store) -> frozenset[Relation]:
    return frozenset(i.relation for i in store.manifest.relations if "weight" in i.columns)


def averages(settings: ModelSettings) -> bool:
    """Attention finds weights of its own, and needs uniform samples to learn them from."""
    attends = issubclass(find_model(settings.name), Gat | Han | Hgt | Magnn)
    return not attends and getattr(settings, "encoder", None) not in ("attention", "han", "magnn")


def weight_notes(model: Model, client: ShardClient, *, walks: bool | None) -> Iterator[str]:
    """`walks` says whether the run's walks follow weights, if it has any."""
    present = with_weights(client.store)
    every = (read for stage in needed_stages(model.training_stages()) for read in stage.reads)
    reads = [read for read in every if isinstance(read, Along | AttributeMean | Instances)]
    weighed = {read.path[0].relation for read in reads if is_weighed(read, client.view)}
    plain = {s.relation for read in reads if not is_weighed(read, client.view) for s in read.path}
    unused = present & plain if walks is not None else present & plain | present - weighed
    if weighed:
        yield f"`weight` weighs the messages of {_names(weighed)}."
    if unused:
        yield (
            f"Messages ignore `weight` in {_names(unused)}. It weighs only means over one step, "
            "not attention or longer metapaths, and only with graph.weighted=true."
        )
    if present and walks is False:
        section = "model" if isinstance(model, WalkModel) else "task"
        yield f"Walks ignore `weight`. To follow it, set {section}.weighted=true."


def _names(relations: set[Relation] | frozenset[Relation]) -> str:
    return str(min(relations)) + (f" and {len(relations) - 1} more" if len(relations) > 1 else "")
