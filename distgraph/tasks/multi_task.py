"""Several weighted tasks on one model. Each step takes a batch of every task, in one pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from torch import nn

from distgraph.arrays import Array, offsets_from
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.schema.graph import Relation
from distgraph.settings import parse_section
from distgraph.tasks.base import Batch, Embeddings, Epoch, Losses, Predict, Scores, Task
from distgraph.tasks.links.pairs import split_by_size
from distgraph.tasks.several.batches import Dealer, join_batches
from distgraph.tasks.several.settings import MultiTaskSettings, Part, parse_parts
from distgraph.tasks.several.sharing import check_node_splits, shared_view


class MultiTask(Task):
    """The task with most examples leads: an epoch is its epoch, and the defaults are its own."""

    settings_type = MultiTaskSettings

    def __init__(self, settings: MultiTaskSettings, client: ShardClient, group: Group) -> None:
        chosen = _without_propagation(settings, client)
        parts = {name: part.kind(part.settings, client, group) for name, part in chosen.items()}
        if view := shared_view(parts):
            client = client.viewing(**vars(view))
            for name, (kind, own, _) in chosen.items():
                if (seen := parts[name].client.view) != view and seen.before is None:
                    parts[name] = kind(own, client, group)
        check_node_splits(parts)
        self.weights = {name: part.weight for name, part in chosen.items()}
        sections = {
            name: msgspec.to_builtins(task.settings) | {"weight": self.weights[name]}
            for name, task in parts.items()
        }
        super().__init__(msgspec.structs.replace(settings, tasks=sections), client, group)
        if client.view.before is not None:
            self.final_client = client.viewing(before=math.inf)
        self.parts: dict[str, Task] = parts
        # With a prefix, since a task could be named after a method of modules.
        self.heads = nn.ModuleDict({f"task-{name}": task for name, task in parts.items()})
        self.notes += dict.fromkeys(note for task in parts.values() for note in task.notes)
        self.featureless = list(dict.fromkeys(k for t in parts.values() for k in t.featureless))
        self.batches_repeat = all(task.batches_repeat for task in parts.values())

    @classmethod
    def defaults_of_model(cls, section: Mapping[str, Any]) -> Mapping[str, Any]:
        parts = parse_parts(parse_section(section, MultiTaskSettings, "task")).values()
        return {key: value for part in parts for key, value in part.kind.model_defaults.items()}

    @classmethod
    def embedded_types(cls, settings: MultiTaskSettings, client: ShardClient) -> list[str]:
        parts = parse_parts(settings).values()
        return sorted(
            {k for part in parts for k in part.kind.embedded_types(part.settings, client)}
        )

    @property
    def valid_size(self) -> int:
        return sum(task.valid_size for task in self.parts.values())

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        for task in self.parts.values():
            task.attach(width, relations)
            self.stages += task.stages
        self._leader = max(self.parts, key=lambda name: self.parts[name].train_size)
        leader = self.parts[self._leader]
        self.train_size, self.prior = leader.train_size, leader.prior
        self.learning_rate, self.table_pace = leader.learning_rate, leader.table_pace

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        return self.parts[self._leader].batch_size(given, whole=whole)

    def pick(self, key: int, number: int, size: int) -> Array:
        """Positions in the tasks' examples, laid end to end. Smaller tasks go round repeatedly."""
        firsts = offsets_from(np.array([task.train_size for task in self.parts.values()]))
        picked = []
        for first, (name, task) in zip(firsts, self.parts.items(), strict=False):
            own = size if name == self._leader else min(size, task.batch_size(None, whole=True))
            turn, place = divmod(number, math.ceil(task.train_size / own))
            picked.append(first + task.pick(derive_key(key, name, turn), place, own))
        return np.concatenate(picked)

    def train_batch(self, examples: Array, key: int) -> Batch:
        each = split_by_size(examples, [task.train_size for task in self.parts.values()])
        batches = {
            name: task.train_batch(own, derive_key(key, name))
            for (name, task), own in zip(self.parts.items(), each, strict=True)
        }
        return join_batches(self.client, self.node_types, batches)

    def valid_batch(self, examples: Array) -> Batch:
        each = split_by_size(examples, [task.valid_size for task in self.parts.values()])
        batches = {
            name: task.valid_batch(own)
            for (name, task), own in zip(self.parts.items(), each, strict=True)
            if len(own)
        }
        return join_batches(self.client, self.node_types, batches)

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        return {
            f"{name}/{term}": (self.weights[name] * total, count)
            for name, share in batch.targets.items()
            for term, (total, count) in self.parts[name].losses(*share.view(embeddings)).items()
        }

    def begin_epoch(self, epoch: Epoch) -> bool:
        def embed(batch: Batch) -> Embeddings:
            joined = join_batches(self.client, self.node_types, {"": batch})
            return joined.targets[""].view(epoch.embed(joined))[0]

        changed = [task.begin_epoch(replace(epoch, embed=embed)) for task in self.parts.values()]
        return any(changed)

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        dealer, scores, total = Dealer(batches), {}, 0.0
        for name, task in self.parts.items():
            if task.valid_size:
                scores[name], value = task.validate(dealer.batches_of(name))
                total += self.weights[name] * value
        return _by_task(scores) | {"weighted_loss": total}, total

    def scoring(self) -> dict[str, Any] | None:
        each = {name: scoring for name, task in self.parts.items() if (scoring := task.scoring())}
        return {"tasks": each} if each else None

    def refine(self, embeddings: Mapping[str, NodeRows]) -> None:
        for task in self.parts.values():
            task.refine(embeddings)

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        def predictor(name: str) -> Predict:
            return lambda folder, table: predict(f"{name}.{folder}", table)

        each = {name: t.evaluate(embeddings, predictor(name)) for name, t in self.parts.items()}
        rivals = dict.fromkeys(rival for found in each.values() for rival in found["baselines"])
        return {
            **{role: _by_task({n: m[role] for n, m in each.items()}) for role in ("valid", "test")},
            "baselines": {
                rival: _by_task({name: m["baselines"].get(rival, {}) for name, m in each.items()})
                for rival in rivals
            },
            "tasks": each,
        }


def _by_task(scores: Mapping[str, Scores]) -> Scores:
    return {f"{name}/{key}": value for name, own in scores.items() for key, value in own.items()}


def _without_propagation(settings: MultiTaskSettings, client: ShardClient) -> dict[str, Part]:
    """Label propagation moves embeddings, so it is off where another task reads them too."""
    parts = parse_parts(settings)
    types = {name: part.kind.embedded_types(part.settings, client) for name, part in parts.items()}
    for name, part in parts.items():
        shared = any(set(types[name]) & set(types[other]) for other in parts if other != name)
        if shared and getattr(part.settings, "label_propagation", False):
            if "label_propagation" in settings.tasks[name]:
                raise InputError(
                    f"task.tasks.{name}.label_propagation would move embeddings that another task "
                    "reads. Remove it."
                )
            own = msgspec.structs.replace(part.settings, label_propagation=False)
            parts[name] = part._replace(settings=own)
    return parts
