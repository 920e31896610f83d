"""The t-SNE of the sampled nodes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from distgraph.reporting.evidence import SampledNodes
from distgraph.reporting.report.axes import Axis
from distgraph.reporting.report.figures import COLOURS, GREY, Plot, Series
from distgraph.reporting.report.tsne import tsne


def embedding_map(samples: Sequence[SampledNodes], points: int) -> list[Plot]:
    """Coloured by label if one type is embedded, and else by type."""
    if not samples or not points:
        return []
    each = max(1, points // len(samples))
    groups: list[str] = []
    ids: list[str] = []
    for nodes in samples:
        labels = nodes.labels[:each].to_pylist()
        by_label = len(samples) == 1 and any(label is not None for label in labels)
        groups += labels if by_label else [nodes.node_type] * len(labels)
        ids += nodes.ids[:each].to_pylist()
    places = tsne(np.concatenate([nodes.vectors[:each] for nodes in samples])).astype(float)
    counts = Counter(group for group in groups if group is not None)
    commonest = (name for name, _ in counts.most_common(COLOURS))
    named = sorted(commonest, key=lambda name: name.zfill(20) if name.isdigit() else name)
    colours = np.array([named.index(group) if group in named else GREY for group in groups])
    rest = "other labels" if len(counts) > COLOURS and len(samples) == 1 else "others"
    series = []
    for colour, name in [(GREY, rest), *enumerate(named)]:
        if len(members := np.flatnonzero(colours == colour)):
            x, y = places[members].T.tolist()
            series.append(Series(name, colour, x, y, "dots", hints=[ids[n] for n in members]))
    who = f"{len(ids):,} {'test ' if samples[0].held_out else ''}nodes"
    note = (
        f"Coloured by {'true label' if by_label else 'type'}. Near points have similar embeddings; "
        "the sizes of clusters and the gaps between them mean little. Point at a node for its id."
    )
    across, up = map(_around, places.T)
    return [Plot(f"t-SNE of {who}", series, across, up, note=note, kind="scatter")]


def _around(values: np.ndarray) -> Axis:
    margin = 0.03 * np.ptp(values) or 1
    return Axis(values.min() - margin, values.max() + margin)
