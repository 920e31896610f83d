"""Saved feature transforms, applied to new nodes or to a whole build."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from distgraph.arrays import Floats, offsets_from
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.feature_reader import FeatureReader
from distgraph.ingest.feature_settings import FeatureRules
from distgraph.ingest.features import centred_features
from distgraph.ingest.nodes import NodeSource
from distgraph.ingest.parquet import _plain_type
from distgraph.ingest.rows import Rows, column_names
from distgraph.ingest.table import Table
from distgraph.sampling.features import scaled_rows
from distgraph.sampling.ragged import Ragged, concatenate
from distgraph.store.feature_rows import Encoded
from distgraph.store.transforms import Transform, read_transforms, save_transforms

__all__ = ["NodeTransform", "feature_rules", "load_transforms", "save_transforms"]


class NodeTransform:
    def __init__(self, node_type: str, transform: Transform) -> None:
        self._reader = FeatureReader(node_type, transform.columns)
        self._centred = centred_features(transform)
        self._scaling = np.array([transform.shift, transform.scale], np.float32)
        self.node_type, self.columns = node_type, self._reader.names
        self.width, self.sparse = len(transform.scale), transform.sparse

    def rows(self, table: Table | pa.Table, notes: list[str] | None = None) -> Ragged | Floats:
        """In the table's order, what `Features` would answer. `notes` hears of unseen values."""
        tally = Counter[str]()
        parts = [self._stored(part) for _, part in self._reader.encode(self._batches(table), tally)]
        parts = parts or [self._stored(Encoded(np.empty((0, self.width), np.float32), None))]
        if notes is not None:
            notes += [f"nodes/{self.node_type}: {text}" for text in self._reader.remarks(tally)]
        ragged = [part for part in parts if isinstance(part, Ragged)]
        stored = concatenate(ragged) if self.sparse else np.concatenate(parts)
        count = len(stored.offsets) - 1 if isinstance(stored, Ragged) else len(stored)
        return scaled_rows(stored, np.arange(count, dtype=np.int32), *self._scaling)

    def _batches(self, table: Table | pa.Table) -> Iterable[Rows]:
        if isinstance(table, Table):
            return table.batches(self._wanted(table.columns))
        place = Place.at(f"memory://nodes/{self.node_type}")
        table = table.rename_columns(column_names(place, table.column_names))
        columns = {
            name: table[name].cast(_plain_type(table[name].type)).combine_chunks()
            for name in self._wanted(table.column_names)
        }
        return [Rows(place, columns, range(1, len(table) + 1))] if len(table) else []

    def _wanted(self, present: Sequence[str]) -> list[str]:
        if absent := [name for name in self.columns if name not in present]:
            raise InputError(
                f"The new nodes of type {self.node_type} have no column {absent[0]}, "
                "which the model reads. Add it."
            )
        return ["id", *self.columns] if "id" in present else self.columns

    def _stored(self, encoded: Encoded) -> Ragged | Floats:
        count = len(encoded.numbers)
        rows, columns, values = encoded.entries(self._centred)
        if self.sparse:
            return Ragged(offsets_from(np.bincount(rows, minlength=count)), (columns, values))
        matrix = np.zeros((count, self.width), np.float32)
        matrix[rows, columns] = values
        return matrix


def load_transforms(place: Place) -> dict[str, NodeTransform]:
    """For the node types that have features, from a folder that `save_transforms` wrote."""
    saved = read_transforms(place).items()
    return {name: NodeTransform(name, transform) for name, transform in saved if transform}


def feature_rules(settings: GraphSettings, nodes: Sequence[NodeSource]) -> FeatureRules:
    saved = read_transforms(Place.at(settings.transforms)) if settings.transforms else {}
    rules = FeatureRules(settings.missing_features, settings.features, saved)
    rules.check_types([source.name for source in nodes if source.table])
    return rules
