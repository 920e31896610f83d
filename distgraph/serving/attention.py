"""A run's mean attention as a matrix. It needs neither the graph nor the model."""

import numpy as np
import pyarrow as pa

from distgraph.errors import InputError, suggestion
from distgraph.files import Place
from distgraph.reporting.evidence import read_attention
from distgraph.store.buffers import text_array, to_arrow


def attention_table(results: Place, stage: str | None) -> tuple[pa.Table, str]:
    """A row for each output and a column for each source, and a sentence that says which it is."""
    stages = {each.stage: each for each in read_attention(results)}
    if not stages:
        raise InputError(
            f"The model in {results} has no attention over relations or views. Those that do are "
            "rahmen, gatne, mv-hetgnn, han and magnn."
        )
    if stage is not None and stage not in stages:
        raise InputError(f"No stage {stage!r} has attention. {suggestion(stage, stages)}")
    chosen = stages.pop(stage or list(stages)[-1])
    outputs = text_array([name or chosen.node_type for name in chosen.outputs])
    columns = map(to_arrow, chosen.means.T.astype(np.float32))
    table = pa.Table.from_arrays([outputs, *columns], ["output", *chosen.sources])
    others = f" Other stages: {', '.join(stages)}." * bool(stages)
    return table, f"Mean weights of stage {chosen.stage}.{others}"
