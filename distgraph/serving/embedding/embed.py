"""Run the saved model on a graph that has grown or changed."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import torch

from distgraph.arrays import Array
from distgraph.building.given import given_config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.inference.nearby import Nearby, only
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Runner
from distgraph.reporting.events import Began, Noted, Observer, stages_to
from distgraph.sampling.keys import derive_key
from distgraph.sampling.queries import Degrees
from distgraph.serving.embedding.additions import grown_graph
from distgraph.serving.embedding.changed import Changed, types_with_attributes
from distgraph.serving.embedding.embedded import Embedded, Vectors
from distgraph.serving.embedding.inputs import Inputs, has_only_rows
from distgraph.serving.embedding.layout import find_new_inputs, whole_settings
from distgraph.serving.embedding.whole import whole_graph
from distgraph.serving.heads import named_heads
from distgraph.serving.trained import Trained
from distgraph.store.cache import cache_root
from distgraph.tasks.classes.propagation import Propagation
from distgraph.tasks.node_classification import NodeClassification
from distgraph.tasks.nodes.task import NodeTask

Tables = str | os.PathLike[str] | Mapping[str, Mapping[str, Any]]


def embed(trained: Trained, tables: Tables, observe: Observer, *, whole: bool) -> Embedded:
    given = {"edges": {}, **tables} if isinstance(tables, Mapping) else tables
    notes: list[str] = []
    with given_config({"graph": {"tables": given}}) as config, ExitStack() as stack:
        graph, folder = trained.config.graph, Place.at(config["graph"]["tables"])
        if whole:
            store = stack.enter_context(tempfile.TemporaryDirectory(dir=cache_root()))
            settings = msgspec.structs.replace(whole_settings(graph, folder, notes), store=store)
            changed = whole_graph(trained, settings, stages_to(observe))
            notes += changed.client.store.manifest.notes
        else:
            changed = grown_graph(trained, find_new_inputs(graph, folder), notes)
        notes = list(dict.fromkeys([*notes, *_remarks(trained, changed)]))
        for note in notes:
            observe(Noted(note))
        observe(Began("Embedding"))
        rows = _infer(trained, changed)
        predictions = dict(_predictions(trained, changed, rows))
        vectors = {}
        for kind, own in rows.items():
            numbering, nodes = changed.types[kind], own.nodes
            vectors[kind] = Vectors(numbering.ids(nodes), numbering.before(nodes) < 0, own.local)
    relations = list(map(trained.store.schema.short_name, trained.model.relations))
    return Embedded(trained.manifest.version, vectors, relations, predictions, notes)


def _remarks(trained: Trained, changed: Changed) -> Iterator[str]:
    """On what would otherwise make vectors useless without a word."""
    model, client, name = trained.model, changed.client, trained.config.model.name
    described = types_with_attributes(model)
    if not any(len(changed.wanted[kind]) for kind in model.embeddings):
        yield f"The model embeds {', '.join(model.embeddings)}. None is new or has a new edge."
    for kind in model.embeddings:
        new = changed.types[kind].nodes
        if len(new) and getattr(model, "fuses", False):
            raise InputError(
                f"{name} learns rows for each node and metapath, and has none for new nodes. Train "
                "again with train.warm_start, or choose a model that reads neighbours."
            )
        if has_only_rows(trained):
            yield (
                f"{name} reads neither features nor edges. A new node gets the mean of its known "
                "neighbours' vectors, and known nodes keep theirs."
            )
        elif len(new) and kind not in described:
            yield f"The model reads no features of {kind}: a new one is known by its edges alone."
        if len(new) and kind not in described:
            degrees = [client.ask(Degrees(step), new) for step in client.schema.steps_from(kind)]
            if alone := len(new) - np.count_nonzero(np.sum(degrees, axis=0)):
                yield f"New {kind} nodes without edges all get the same vector: {alone:,}."


def _infer(trained: Trained, changed: Changed) -> dict[str, NodeRows]:
    schedule, stages = trained.schedule, trained.model.embeddings
    stages = {kind: stage for kind, stage in stages.items() if len(changed.wanted[kind])}
    runner = Runner([], trained.store, Group(), torch.device("cpu"), schedule.seed)
    key = derive_key(schedule.seed, "inference")
    nearby = Nearby(changed.client, runner, schedule.most_neighbours, key)
    needed = nearby.want({stage: changed.wanted[kind] for kind, stage in stages.items()})
    Inputs(trained, changed).fill(runner, needed)
    # One type's last stage can be read by another's, and then holds further nodes.
    return {kind: only(rows, changed.wanted[kind]) for kind, rows in nearby.embed(stages).items()}


@torch.no_grad()
def _predictions(
    trained: Trained, changed: Changed, rows: Mapping[str, NodeRows]
) -> Iterator[tuple[tuple[str, str], pa.Table]]:
    """By task and node type. Label propagation also moves the vectors."""
    for name, head in named_heads(trained.task):
        if isinstance(head, NodeTask) and head.target in rows:
            own, metrics = rows[head.target], dict[str, Any](trained.metrics)
            record = (metrics["tasks"][name] if name else metrics).get("label_propagation", {})
            if isinstance(head, NodeClassification) and record["used"]:
                columns = head.label_table(own.local, _propagate(head, changed, own, record))
            else:
                columns = head.label_table(own.local)
            ids = changed.types[head.target].ids(own.nodes)
            yield (name, head.target), pa.table({"id": ids, **columns})


def _propagate(
    head: NodeClassification, changed: Changed, rows: NodeRows, record: dict[str, Any]
) -> Array | None:
    """The run's training labels vote, and no others."""
    train = changed.types[head.target].after(head.labels.train)
    codes = np.full(rows.count, -1, head.labels.codes.dtype)
    codes[train[train >= 0]] = head.labels.codes[head.labels.train[train >= 0]]
    if not len(train := np.sort(train[train >= 0])):
        return None
    labels = replace(head.labels, codes=codes, train=train, valid=train[:0], test=train[:0])
    return Propagation(changed.client, labels, *head.head.parameters()).apply(rows, record)
