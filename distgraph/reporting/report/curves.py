"""Loss and validation by epoch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from distgraph.reporting.report.axes import linear_axis
from distgraph.reporting.report.figures import Plot, Series, colour_of
from distgraph.reporting.scores import is_loss
from distgraph.reporting.standings import as_shown

History = Sequence[Mapping[str, Any]]
MOST_EPOCHS = 400


def curve(name: str, number: int, history: History, part: str, key: str) -> Series:
    """Of `key` in each epoch's `part`. A long history is thinned evenly."""
    stride = math.ceil(len(history) / MOST_EPOCHS) or 1
    kept = (epoch for epoch in history[::-stride][::-1] if epoch[part].get(key) is not None)
    points = [(epoch["epoch"], as_shown(f"{part}.{key}", epoch[part][key])) for epoch in kept]
    x, y = [x for x, _ in points], [y for _, y in points]
    return Series(name, colour_of(number), x, y, "line" if len(x) > 12 else "both")


def epoch_plot(title: str, series: Sequence[Series], best: int | None = None) -> Plot:
    epochs = linear_axis([0, *(x for each in series for x in each.x)], whole=True, most_ticks=8)
    values = linear_axis(y for each in series for y in each.y)
    return Plot(title, series, epochs, values, "epoch", (best, "kept") if best else None)


def run_curves(metrics: Mapping[str, Any]) -> list[Plot]:
    history, best = metrics["history"], metrics["best_epoch"]
    terms, valid = (dict.fromkeys(k for e in history for k in e[p]) for p in ("terms", "valid"))
    lines = [(f"training: {name}", "terms", name) for name in terms]
    lines += [(f"validation: {name}", "valid", name) for name in valid if name.endswith("loss")]
    losses = [curve(name, n, history, part, key) for n, (name, part, key) in enumerate(lines)]
    names = [name for name in valid if not is_loss(name)]
    scores = [curve(name, n, history, "valid", name) for n, name in enumerate(names)]
    plots = [epoch_plot("Loss", losses, best), epoch_plot("Validation, %", scores, best)]
    return [plot for plot in plots if plot.series]
