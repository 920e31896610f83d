"""The files of a build. Each is uncompressed Arrow IPC with exactly one record batch.

`kind` and `relation` are positions in the manifest's lists. A node's index is the rank of its id
within its type, whatever the partition; a shard holds its nodes' rows in index order.
"""


def ids(kind: int) -> str:
    """`id`: int64 or large_string, ascending (text by its UTF-8 bytes)."""
    return f"nodes/{kind}/ids.arrow"


def targets(kind: int) -> str:
    """By node index: any `label` (as given, nullable), `split` (int8) and `time` (float64)."""
    return f"nodes/{kind}/targets.arrow"


def placement(kind: int) -> str:
    """By node index: `shard` (uint16) and `row` (int32) in it. Absent with a single shard."""
    return f"nodes/{kind}/placement.arrow"


def feature_scaling(kind: int) -> str:
    """By feature column, float32: models read (value - `shift`) * `scale`."""
    return f"nodes/{kind}/feature-scaling.arrow"


def feature_columns(kind: int) -> str:
    """One row, `json`: the table's feature columns, with their vocabularies and fill values."""
    return f"nodes/{kind}/feature-columns.arrow"


def held_out(relation: int) -> str:
    """Valid and test rows in table order, where the table has `split`.

    `src`, `dst` (int32), `split` (int8), `exists` (bool) and `edge` (int64).
    """
    return f"edges/{relation}/held-out.arrow"


def labelled_edges(relation: int) -> str:
    """All edges in table order, where the table has `label`: `src`, `dst` (int32), `label`
    (float64: a number, a position in `edge_classes`, or NaN), and any `split` and `time`."""
    return f"edges/{relation}/labels.arrow"


def edge_classes(relation: int) -> str:
    """`class`, ascending, where the labels are not numbers."""
    return f"edges/{relation}/classes.arrow"


def time_span(tables: str, number: int) -> str:
    """One row, for `nodes` or `edges` with a `time`: `first`, `last` (float64) and `dated`."""
    return f"{tables}/{number}/time-span.arrow"


def features(shard: int, kind: int) -> str:
    """A folder. Dense: ENTRIES has `value` (float32), row after row.

    Sparse: OFFSETS, and ENTRIES with `column` (int32, ascending in a row) and `value`.
    """
    return f"shards/{shard}/features/{kind}"


def adjacency(shard: int, relation: int, reverse: bool) -> str:
    """A folder: OFFSETS, and ENTRIES ordered in each row by `neighbour`, then `edge`.

    `neighbour` (int32) is a node index; `edge` (int64) is the edge's row in its table, shared
    with its reverse. `split` (int8), `weight` (float32) and `time` (float64) follow, if any.
    """
    return f"shards/{shard}/edges/{relation}/{'reverse' if reverse else 'forward'}"


OFFSETS = "offsets.arrow"
"""`offset`: int64, one more than the shard has rows."""
ENTRIES = "entries.arrow"
