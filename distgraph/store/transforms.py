"""How a node type's columns become features: fitted by a build, and saved with a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.store import layout
from distgraph.store.buffers import text_array
from distgraph.store.reader import Store
from distgraph.store.transfer import storage_errors
from distgraph.store.writer import write_file

TRANSFORMS = "transforms.json"
MOST_WIDTH = 1 << 20


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Literal["numeric", "vector", "categorical", "multi-valued", "text"]
    width: Annotated[int, msgspec.Meta(ge=1)]
    fill: list[float] | None = None
    """What replaces missing numbers. Without it they are refused."""
    separator: str | None = None
    vocabulary: list[str] | None = None
    """Without one, values are hashed."""
    model: str | None = None
    weights: str | None = None
    """A digest of the model's."""

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("numeric", "vector")

    @property
    def is_symbolic(self) -> bool:
        """Whether a cell gives a few entries, not a row of numbers."""
        return not self.is_numeric and self.model is None


class Transform(msgspec.Struct, frozen=True):
    columns: list[Column]
    """Symbolic ones come last."""
    sparse: bool
    shift: list[float]
    """In sparse features, every row has an entry wherever this is not zero."""
    scale: list[float]

    def __post_init__(self) -> None:
        if not len(self.shift) == len(self.scale) == sum(c.width for c in self.columns):
            raise ValueError("the widths of its columns and its scaling differ")


def write_columns(path: Path, columns: Sequence[Column]) -> None:
    write_file(path, {"json": text_array([msgspec.json.encode(columns).decode()])})


def stored_transform(store: Store, node_type: str) -> Transform | None:
    if not (info := store.node_info(node_type).features):
        return None
    kind = store.kind[node_type]
    text = store.columns(layout.feature_columns(kind))["json"][0].as_py()
    scaling = store.columns(layout.feature_scaling(kind)).to_pydict()
    return Transform(msgspec.json.decode(text, type=list[Column]), info.sparse, **scaling)


def save_transforms(store: Store, place: Place) -> None:
    """Into the folder `place`."""
    transforms = {name: stored_transform(store, name) for name in store.schema.node_types}
    (place / TRANSFORMS).write(msgspec.json.encode(transforms))


def read_transforms(place: Place) -> dict[str, Transform | None]:
    """By node type, with None for one without features."""
    file = place / TRANSFORMS
    unreadable: tuple[type[Exception], ...] = (*storage_errors(), msgspec.DecodeError)
    try:
        return msgspec.json.decode(file.read(), type=dict[str, Transform | None])
    except unreadable as error:
        raise InputError(
            f"Cannot read the feature transforms {file}: {error}. "
            "Name the model folder of a finished run, like OUTPUT/model."
        ) from None
