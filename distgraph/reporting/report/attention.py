"""What the model attends to: each view's share, and the relation-by-relation map."""

from collections.abc import Sequence

import numpy as np

from distgraph.arrays import Array
from distgraph.reporting.evidence import MEANS, Attention
from distgraph.reporting.report.axes import Axis, linear_axis
from distgraph.reporting.report.figures import Figure, Folded, Heatmap, Section, Strip, Strips

MOST_STAGES, MOST_VIEWS, MOST_MAPPED, MOST_BOXES = 6, 24, 128, 1000
FEW = 12
"""So many relations keep their order, and all their boxes are shown."""
SHADES = 12
QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
BOXES = "Boxes hold half of the sampled nodes and whiskers 90%; the figure is the mean of all."


def attention_sections(stages: Sequence[Attention]) -> list[Section]:
    """The stages that ran last come first, as they are nearest the embeddings."""
    views = [stage for stage in reversed(stages) if len(stage.outputs) == 1]
    maps = [stage for stage in reversed(stages) if len(stage.outputs) > 1]
    shares = [_shares(stage) for stage in views[:MOST_STAGES]]
    shown = maps[:MOST_STAGES]
    figures: list[Figure] = []
    for number, stage in enumerate(shown):
        boxes = _distributions(stage, MOST_BOXES // len(shown))
        if len(stage.outputs) > FEW:
            boxes = [Folded(f"The strongest sources of each of {len(boxes)} relations", boxes)]
        parts = [_map(stage), *boxes]
        figures += [Folded(f"Stage {stage.stage}", parts)] if number else parts
    return [
        Section(
            "Each view's contribution",
            shares,
            f"The share of each view in a node's embedding. {BOXES}{_omitted(views)}",
        ),
        Section(
            "Attention between relations",
            figures,
            "A node has a vector for each relation: a weighted sum over all of its relations. "
            f"{BOXES} Orange is the relation itself. "
            f"The means are in {MEANS}.{_omitted(maps)}",
            narrow=True,
        ),
    ]


def _omitted(stages: Sequence[Attention]) -> str:
    extra = len(stages) - MOST_STAGES
    return f" Another {extra} stages are only in {MEANS}." if extra > 0 else ""


def _shares(stage: Attention) -> Strips:
    order = np.argsort(-stage.means[0], kind="stable")[:MOST_VIEWS]
    [rows] = _boxes(stage, [0], order[None])
    hidden = len(stage.sources) - len(order)
    note = f"And {hidden} with smaller shares." if hidden else ""
    return Strips(f"{stage.node_type}, in {stage.stage}", rows, _axis([rows], 8), note)


def _distributions(stage: Attention, most: int) -> list[Figure]:
    outputs = list(range(min(len(stage.outputs), MOST_MAPPED)))
    count = FEW if len(stage.sources) <= FEW else max(2, min(6, most // len(outputs)))
    panels = _boxes(stage, outputs, np.argsort(-stage.means[outputs], kind="stable")[:, :count])
    shared = _axis(panels) if len(outputs) <= FEW else None
    return [
        Strips(f"{stage.outputs[output]} draws on", rows, shared or _axis([rows]))
        for output, rows in zip(outputs, panels, strict=True)
    ]


def _boxes(stage: Attention, outputs: list[int], sources: Array) -> list[list[Strip]]:
    """`sources` has a row for each of the outputs."""
    chosen = stage.sample[:, np.array(outputs)[:, None], sources]
    quantiles = np.moveaxis(np.quantile(chosen, QUANTILES, axis=0), 0, -1).tolist()
    return [
        [
            Strip(
                stage.sources[source],
                f"{stage.means[output, source]:#.3g}",
                colour=int(stage.sources[source] == stage.outputs[output]),
                middle=median,
                box=(least, lower, upper, most),
            )
            for source, (least, lower, median, upper, most) in zip(row, boxes, strict=True)
        ]
        for output, row, boxes in zip(outputs, sources, quantiles, strict=True)
    ]


def _axis(panels: Sequence[Sequence[Strip]], ticks: int = 4) -> Axis:
    ends = (end for rows in panels for row in rows for end in row.box)
    return linear_axis([0, *ends], most_ticks=ticks)


def _map(stage: Attention) -> Heatmap:
    rows, columns = _arrange(stage.means)
    values = stage.means[np.ix_(rows, columns)]
    # A few large weights, often the diagonal's, would leave one shade for all the rest.
    low, high = np.quantile(values, [0, 1] if len(rows) <= FEW else [0.01, 0.99])
    shades = np.clip((values - low) / ((high - low) or 1) * SHADES, 0, SHADES - 1).astype(int)
    note = "A row shows what that relation's vector draws on, as a mean over all nodes."
    if len(rows) > FEW:
        note += " Relations with similar weights are placed together."
    if values.size < stage.means.size:
        note += f" Only the {MOST_MAPPED} with the largest weights are shown."
    return Heatmap(
        f"Mean attention of {stage.node_type} nodes in {stage.stage}",
        [stage.outputs[row] for row in rows],
        [stage.sources[column] for column in columns],
        values.tolist(),
        shades.tolist(),
        (f"{low:.3g}", f"{high:.3g}"),
        note,
    )


def _arrange(means: Array) -> tuple[Array, Array]:
    """The rows and columns to show, in order. A square map keeps its diagonal."""
    if means.shape[0] != means.shape[1]:
        return np.arange(len(means))[:MOST_MAPPED], np.argsort(-means.max(0))[:MOST_MAPPED]
    if len(means) <= FEW:
        return np.arange(len(means)), np.arange(len(means))
    from scipy.cluster.hierarchy import leaves_list, linkage  # slow to import

    kept = np.sort(np.argsort(-np.maximum(means.max(0), means.max(1)), kind="stable")[:MOST_MAPPED])
    part = means[np.ix_(kept, kept)]
    order = kept[leaves_list(linkage(np.hstack([part, part.T]), "ward", optimal_ordering=True))]
    return order, order
