"""A finished run, put together again from its files. Each part is read when it is first needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import msgspec
import torch

from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.errors import InputError, suggestion
from distgraph.files import METRICS, Place
from distgraph.inference.derived import derived_reads
from distgraph.inference.saved_model import (
    derived_name,
    learned_rows,
    read_rows,
    read_weights,
    rows_folder,
    together,
)
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Runner
from distgraph.output import folder_name
from distgraph.publishing.manifest import read_manifest
from distgraph.publishing.versions import results_at
from distgraph.sampling.client import ShardClient
from distgraph.store.reader import Store
from distgraph.store.spill import large_zeros, set_budget
from distgraph.threads import limit_libraries
from distgraph.training.settings import Schedule


class Trained:
    """In one process, on the CPU. Arrays past `cluster.memory` lie in files."""

    def __init__(self, run: str | os.PathLike[str], store: str | os.PathLike[str] | None) -> None:
        self.results = results_at(Place.at(run))
        self.manifest = read_manifest(self.results)
        self.config = load_config(self.manifest.config)
        self.schedule = Schedule.of(self.config.train)
        self.store = self._open_store(store)
        limit_libraries()
        set_budget(self.config.cluster.memory_bytes(1))
        self.model, self.task = assemble(self.config, ShardClient(self.store), Group())
        with self.reading():
            weights = read_weights(self.results)
        together(self.model, self.task).requires_grad_(False).load_state_dict(weights)
        self._embeddings: dict[str, NodeRows] = {}

    @cached_property
    def metrics(self) -> dict[str, object]:
        with self.reading():
            return msgspec.json.decode((self.results / METRICS).read())

    def embeddings(self, node_type: str) -> NodeRows:
        """As exported, by node index."""
        if node_type not in self.model.embeddings:
            hint = suggestion(node_type, self.model.embeddings)
            raise InputError(f"The run has no embeddings of {node_type!r}. {hint}")
        if node_type not in self._embeddings:
            shape = *([len(self.model.relations)] if self.model.relations else []), self.model.width
            folder = self.results / "embeddings" / folder_name(node_type)
            self._embeddings[node_type] = self._read(
                folder, node_type, self._blank(node_type, shape)
            )
        return self._embeddings[node_type]

    @cached_property
    def runner(self) -> Runner:
        """With the learned and derived rows from which the embeddings were made."""
        stages, seed = self.model.training_stages(), self.schedule.seed
        runner = Runner(stages, self.store, Group(), torch.device("cpu"), seed)
        for name, kind, rows in learned_rows(runner, self.store):
            self._read(rows_folder(self.results, name), kind, rows)
        for read in derived_reads(stages):
            runner.derived[read] = {
                kind: self._read(
                    rows_folder(self.results, derived_name(read, kind)),
                    kind,
                    self._blank(kind, (read.width,)),
                )
                for kind in self.store.schema.node_types
            }
        return runner

    def _blank(self, node_type: str, shape: tuple[int, ...]) -> NodeRows:
        count = self.store.node_info(node_type).count
        return NodeRows(count, large_zeros((count, *shape)), Group())

    def _read(self, folder: Place, node_type: str, rows: NodeRows) -> NodeRows:
        with self.reading():
            if read_rows(folder, self.store, node_type, rows) != rows.count:
                raise FileNotFoundError(f"{folder} lacks some of its rows")
        return rows

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Files of two versions must never meet."""
        try:
            yield
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"The run in {self.results} is damaged: {error}.") from None
        finally:
            if read_manifest(self.results).version != self.manifest.version:
                raise InputError(f"The run in {self.results} has been replaced. Load it again.")

    def _open_store(self, given: str | os.PathLike[str] | None) -> Store:
        place = Place.at(given or str(self.config.graph.store))
        # A run's folder may have been moved, with the store inside it.
        if not given and str(place.parent) == self.config.output:
            inside = self.results / place.name
            place = inside if inside.exists() else place
        store = Store(place)
        if store.manifest.fingerprint != self.manifest.graph:
            raise InputError(
                f"{place} holds another graph than the run in {self.results} was trained on. Build "
                "that one from its tables, and name it with --store (in Python, store=)."
            )
        return store
