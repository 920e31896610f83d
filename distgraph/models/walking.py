"""The base of the models that learn from random walks alone, whatever the task."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import msgspec
import torch

from distgraph.errors import InputError
from distgraph.models.base import Model, ModelSettings, Needs
from distgraph.nn.context import Context
from distgraph.sampling.negatives import Distribution
from distgraph.sampling.routes import Corpus, Few, Route
from distgraph.sampling.stages import Learned, Own, Stage
from distgraph.sampling.walks import Bias
from distgraph.settings import Rate


class WalkSettings(ModelSettings, frozen=True, kw_only=True):
    dropout: Rate = 0.0
    walks_per_node: Few = 1
    walk_steps: Few = 40
    window: Few = 5
    negatives: Few = 5
    negative_distribution: Distribution = "uniform"
    weighted: bool = False


class WalkModel(Model):
    """A subclass calls `walk`, fills in `walked`, and then calls `embed`."""

    settings_type: ClassVar[type[ModelSettings]] = WalkSettings
    fuses: ClassVar[bool] = False
    """Whether the embeddings have weights of their own, which only a link loss can train."""

    corpus: Corpus

    def __init__(self, settings: WalkSettings, needs: Needs) -> None:
        super().__init__(settings, needs)
        self._needs = needs
        self.walked: dict[str, Stage] = {}
        """For each type in the walks, the stage that skip-gram trains."""

    def training_stages(self) -> list[Stage]:
        return [*super().training_stages(), *self.walked.values()]

    def walk(self, routes: Sequence[Route], vectors: int = 1, *, separate: bool = False) -> None:
        settings = self.settings
        bias = Bias(getattr(settings, "p", 1.0), getattr(settings, "q", 1.0), settings.weighted)
        self.corpus = Corpus(routes, settings, bias, settings.width, vectors, separate)
        for kind in self._needs.node_types:
            if kind not in self.corpus.node_types():
                raise InputError(
                    f"No walk of {settings.name} reaches node type {kind!r}, which the task needs. "
                    "Choose another task.target, or add a relation or a metapath that visits it."
                )

    def embed(self) -> None:
        """The task sees what the walks have trained, and cannot change it."""
        self.embeddings = {
            kind: Stage(f"embedding/{kind}", kind, (Own(self.walked[kind]),), _detached)
            for kind in self._needs.node_types
        }

    def table(self, node_type: str, *shape: int, name: str = "table") -> Stage:
        """Learned numbers of this shape for each node."""
        read = Learned(int(torch.Size(shape).numel()), self.settings.id_spread)
        compute = partial(_shaped, shape, self.settings.dropout)
        return Stage(f"{name}/{node_type}", node_type, (read,), compute)

    def refuse(self, reason: str, *keys: str) -> None:
        """Settings that this model has no use for must keep their defaults."""
        for field in msgspec.structs.fields(self.settings):
            value = getattr(self.settings, field.name)
            if field.name in keys and value not in (field.default, "ids"):
                raise InputError(
                    f"Config key model.{field.name} cannot be {value!r}: {self.settings.name} "
                    f"{reason}. Remove the key."
                )

    def refuse_all_but_tables(self) -> None:
        """For a model that has nothing but learned rows."""
        self.refuse("learns rows for each node, and reads no input", "inputs", "structural_width")
        self.refuse("has no layers", "layers")
        if self._needs.graph.view.inductive:
            raise InputError(
                f"task.inductive tests nodes that training never saw, and {self.settings.name} has "
                "no vector for those. Choose a model that reads neighbours, such as gatne."
            )


def _shaped(
    shape: tuple[int, ...], dropout: float, context: Context, rows: torch.Tensor
) -> torch.Tensor:
    return context.dropout(rows, dropout).unflatten(1, shape)


def _detached(_context: Context, rows: torch.Tensor) -> torch.Tensor:
    return rows.detach()
