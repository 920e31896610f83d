"""How scores follow each key that a sweep varies."""

from collections.abc import Sequence
from typing import Any

from distgraph.reporting.report.axes import Axis, linear_axis, named_axis, setting_axis
from distgraph.reporting.report.figures import Plot, Series
from distgraph.reporting.standings import Entry, as_shown, merit, titled, value_text, with_spread

MOST_JOINED = 12
"""More values than this are a search's draws, and are not joined by a line."""
LONGEST_TICK = 16


def sensitivity_plots(
    entries: Sequence[Entry], colours: dict[str, int], metrics: Sequence[str]
) -> list[Plot]:
    """`metrics` starts with the one that selects, if there is one."""
    keys = dict.fromkeys(key for entry in entries for key in entry.values)
    plots = []
    for key in keys:
        tried = [entry for entry in entries if key in entry.values and metrics[0] in entry.mean]
        axis, places, note = _places([entry.values[key] for entry in tried])
        if len(places) < 2:
            continue
        if any(len(entry.values) > 1 for entry in tried):
            note += f" At each value, the setting of the other keys that is best by {metrics[0]}."
        for metric in metrics:
            series = [
                _series(name, colour, own, key, places, metrics[0], metric)
                for name, colour in colours.items()
                if (own := [e for e in tried if e.system == name and metric in e.mean])
            ]
            ends = (
                y + s * d
                for e in series
                for y, d in zip(e.y, e.spread, strict=True)
                for s in (-1, 1)
            )
            title = f"{titled(metric)}, by {key}"
            plots.append(Plot(title, series, axis, linear_axis(ends), key, note=note.strip()))
    return plots


def _series(
    name: str,
    colour: int,
    entries: Sequence[Entry],
    key: str,
    places: dict[str, float],
    select: str,
    metric: str,
) -> Series:
    ranked = sorted(entries, key=lambda entry: merit(select, entry.mean[select]))
    best = dict(sorted({places[value_text(e.values[key])]: e for e in ranked}.items()))
    return Series(
        name,
        colour,
        list(best),
        [as_shown(metric, entry.mean[metric]) for entry in best.values()],
        "both" if len(best) <= MOST_JOINED else "dots",
        [as_shown(metric, entry.sd.get(metric, 0)) for entry in best.values()],
        [f"{entry.name}: {with_spread(entry, metric)}" for entry in best.values()],
    )


def _places(values: Sequence[Any]) -> tuple[Axis, dict[str, float], str]:
    """The axis, each value's place on it by its text, and a key to ticks that are too long."""
    texts = list(dict.fromkeys(map(value_text, values)))
    try:
        numbers = {text: float(text) for text in texts}  # YAML reads 1e-3 as text
        return setting_axis(numbers.values()), numbers, ""
    except (ValueError, IndexError):
        places = {text: float(number) for number, text in enumerate(texts)}
    if all(len(text) <= min(LONGEST_TICK, 60 // len(texts)) for text in texts):
        return named_axis(texts), places, ""
    ticks = [f"#{number + 1}" for number in range(len(texts))]
    return named_axis(ticks), places, " ".join(map("{}: {}.".format, ticks, texts))
