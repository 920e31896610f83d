"""Which nodes a task is about, and which of them train, validate and test it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError, suggestion
from distgraph.ingest.labels import is_label
from distgraph.sampling.keys import hash_ids
from distgraph.sampling.splits import draw_node_split
from distgraph.schema.graph import Split
from distgraph.settings import Rate
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.reader import Store
from distgraph.tasks.time_split import TimeSettings, check_fractions


class NodeSettings(TimeSettings, frozen=True, kw_only=True):
    target: str | None = None
    label: str = "label"
    valid_fraction: Rate = 0.1
    test_fraction: Rate = 0.2


class NodeSplit(NamedTuple):
    train: Nodes
    valid: Nodes
    test: Nodes


@dataclass(frozen=True)
class LabelColumn:
    store: Store
    node_type: str
    name: str

    @classmethod
    def of(cls, settings: NodeSettings, store: Store) -> "LabelColumn":
        name, target = settings.label.strip().lower(), settings.target
        if not is_label(name):
            raise InputError(
                f"Config key task.label cannot be {settings.label!r}. The name of a label column "
                "is label, or begins with label_, so that it is not a feature. Rename the column."
            )
        labelled = [info.name for info in store.manifest.nodes if name in info.columns]
        if target is not None:
            store.schema.check_node_type(target, "Config key task.target")
            if target not in labelled:
                raise InputError(
                    f"Config key task.target is {target!r}, but nodes/{target} has no `{name}` "
                    f"column. Add one, or choose a type that has: "
                    f"{', '.join(labelled) or 'none does'}."
                )
        elif not labelled:
            others = {c for info in store.manifest.nodes for c in info.columns if is_label(c)}
            hint = f"Set task.label. {suggestion(name, others)}" if others else "Add one."
            raise InputError(f"No node table has a `{name}` column. {hint}")
        elif len(labelled) > 1:
            raise InputError(
                f"Several node types have labels. Set task.target: {', '.join(labelled)}."
            )
        return cls(store, target or labelled[0], name)

    def __str__(self) -> str:
        return f"Column `{self.name}` of nodes/{self.node_type}"

    @property
    def values(self) -> pa.Array:
        return self.store.columns(self._file)[self.name]

    @property
    def given_split(self) -> Array | None:
        columns = self.store.node_info(self.node_type).columns
        return self.store.array(self._file, "split") if "split" in columns else None

    def refuse(self, bad: Array, remedy: str) -> None:
        """Raise for the first bad node, if any."""
        if bad.any():
            node = int(bad.argmax())
            value, raw_id = self.values[node].as_py(), self.store.ids(self.node_type)[node].as_py()
            raise InputError(f"{self} is {value!r} for id {raw_id!r}. {remedy}")

    def split(self, labelled: Array, settings: NodeSettings) -> NodeSplit:
        """As the table gives it, or else drawn."""
        fractions, ids = (
            (settings.valid_fraction, settings.test_fraction),
            self.store.ids(self.node_type),
        )
        check_fractions(*fractions)
        if (split := self.given_split) is None:
            split = draw_node_split(hash_ids(ids), settings.split_seed, *fractions)
        elif len(empty := np.flatnonzero((split != Split.NONE) & ~labelled & ~self._has_others())):
            raise InputError(
                f"{self} is empty for id {ids[empty[0]].as_py()!r} and "
                f"{len(empty) - 1} more, which have a `split`. Give them a label, or leave "
                "their `split` empty: they will still get predictions."
            )
        roles = (Split.TRAIN, Split.VALID, Split.TEST)
        found = NodeSplit(
            *(np.flatnonzero(labelled & (split == r)).astype(np.int32) for r in roles)
        )
        if not len(found.train):
            raise InputError(
                f"No labelled node of nodes/{self.node_type} has `split` train. Mark some as train."
            )
        return found

    @property
    def _file(self) -> str:
        return layout.targets(self.store.kind[self.node_type])

    def _has_others(self) -> Array:
        """A node may have its split for the sake of another label column."""
        columns = self.store.columns(self._file)
        others = [name for name in columns.schema.names if is_label(name) and name != self.name]
        return np.any([to_numpy(columns[name].is_valid()) for name in others], axis=0)
