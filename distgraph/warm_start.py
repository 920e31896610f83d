"""Start training from an earlier run's model, although nodes have come and gone."""

from dataclasses import dataclass
from typing import Any

import msgspec
import torch

from distgraph.config import Config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.inference.derived import derived_reads
from distgraph.inference.saved_model import (
    MODEL,
    learned_rows,
    read_rows,
    read_weights,
    rows_folder,
    together,
)
from distgraph.models.base import Model
from distgraph.nn.runner import Runner
from distgraph.publishing.manifest import Manifest, read_manifest
from distgraph.publishing.versions import current_version, results_at
from distgraph.reporting.events import Noted, Observer
from distgraph.store.reader import Store
from distgraph.store.transfer import pinned
from distgraph.tasks.base import Task

RAMP_STEPS = 100
"""A fresh Adam moves every weight by the whole learning rate, which would undo the model."""
SPLIT_KEYS = {"split_seed", "valid_fraction", "test_fraction", "folds", "fold", "strict"}
SPLIT_KEYS |= {"inductive", "hidden_fraction", "keep_echoes", "by_time"}
"""With other values, what is held out today could have trained the earlier model."""


@dataclass(frozen=True)
class WarmStart:
    results: Place
    manifest: Manifest

    def check(self, config: Config, model: Model, task: Task) -> None:
        """`config` is resolved."""
        then, now = self.manifest.config, msgspec.to_builtins(config)
        same = [("model", "name"), ("model", "width")]
        if any(read.kind == "structural" for read in derived_reads(model.training_stages())):
            same.append(("train", "seed"))  # it gives structural inputs their axes
        for section, key in same:
            self._require(f"{section}.{key}", then[section][key], now[section][key])
        self._check_splits("task", then["task"], now["task"])
        cut, earlier_cut = task.client.view.before, self.manifest.trained_before
        if cut is not None and earlier_cut is not None and cut < earlier_cut:
            raise InputError(
                f"The model in {self.results} has learned from the period that this run validates "
                "on. Move task.valid_from later, or remove train.warm_start."
            )
        saved = {name: tuple(w.shape) for name, w in read_weights(self.results).items()}
        own = {name: tuple(w.shape) for name, w in together(model, task).state_dict().items()}
        for name in sorted(saved.keys() | own.keys()):
            if name.startswith("model."):
                self._require(f"weight {name}", saved.get(name, "none"), own.get(name, "none"))

    def apply(self, model: Model, task: Task, runner: Runner, store: Store) -> str:
        """Returns what was taken over, in words. New nodes keep their random rows."""
        # Not the task's buffers, which describe the earlier data, nor a head for other classes.
        wanted = {f"model.{name}": weight for name, weight in model.state_dict().items()}
        wanted |= {f"task.{name}": weight for name, weight in task.named_parameters()}
        with torch.no_grad():
            for name, saved in read_weights(self.results).items():
                if name in wanted and wanted[name].shape == saved.shape:
                    wanted[name].copy_(saved)
        matched = total = 0
        for name, kind, rows in learned_rows(runner, store):
            matched += read_rows(rows_folder(self.results, name), store, kind, rows)
            total += rows.count
        share = f", with {matched:,} of {total:,} learned rows matched by id" if total else ""
        return f"Starting from the model in {self.results}{share}."

    def _check_splits(self, path: str, then: dict[str, Any], now: dict[str, Any]) -> None:
        # A node task and a link task hold out different things.
        comparable = SPLIT_KEYS & then.keys() == SPLIT_KEYS & now.keys()
        for key in then.keys() & now.keys():
            if isinstance(then[key], dict) and isinstance(now[key], dict):
                self._check_splits(f"{path}.{key}", then[key], now[key])
            elif comparable and key in SPLIT_KEYS:
                self._require(f"{path}.{key}", then[key], now[key])

    def _require(self, what: str, then: object, now: object) -> None:
        if then != now:
            raise InputError(
                f"Training cannot start from {self.results}: its {what} is {then}, not {now}. Give "
                "this run its model, relations, features and split, or remove train.warm_start."
            )


def warm_started(config: Config, observe: Observer) -> tuple[Config, WarmStart | None]:
    """The config gets the earlier run's transforms, so that each feature keeps its meaning."""
    if not config.train.warm_start:
        return config, None
    place = pinned(Place.at(config.train.warm_start))
    if config.train.warm_start == config.publish.to and not current_version(place):
        observe(Noted(f"Nothing is published in {place} yet, so training starts cold."))
        return config, None
    results = results_at(place)
    transforms = config.graph.transforms or str(results / MODEL)
    graph = msgspec.structs.replace(config.graph, transforms=transforms)
    return msgspec.structs.replace(config, graph=graph), WarmStart(results, read_manifest(results))
