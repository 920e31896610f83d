"""The page of a sweep."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import msgspec

from distgraph.files import METRICS, SWEEP_SUMMARY, Place
from distgraph.reporting.report.axes import linear_axis
from distgraph.reporting.report.curves import curve, epoch_plot
from distgraph.reporting.report.figures import (
    GREY,
    Figure,
    Page,
    Section,
    Strip,
    Strips,
    Table,
    TableRow,
    colour_of,
)
from distgraph.reporting.report.run_page import duration, model_sections
from distgraph.reporting.report.sensitivity import sensitivity_plots
from distgraph.reporting.standings import (
    Entry,
    Summary,
    as_shown,
    baseline_entries,
    best_by_relation,
    ranking,
    setting_entries,
    star_note,
    sweep_rows,
    titled,
    verdict,
    with_spread,
)


def sweep_page(place: Place, points: int) -> Page:
    summary = msgspec.json.decode((place / SWEEP_SUMMARY).read())
    entries, leaders = setting_entries(summary), ranking(summary)
    shown = [entry for entry in leaders or entries if entry.finished]
    best_first = dict.fromkeys(entry.system for entry in [*leaders, *entries])
    colours = {name: colour_of(number) for number, name in enumerate(best_first)}
    metrics, baselines = summary["metrics"], baseline_entries(summary)
    dots: list[Figure] = [_dots([*shown, *baselines], colours, metric) for metric in metrics]
    trials = sum(len(entry.trials) for entry in entries)
    pending = [f"Trials that have not run yet: {summary['pending']}."] if summary["pending"] else []
    return Page(
        place.name,
        f"A sweep. Systems: {len(colours)}. Settings: {len(entries)}. Trials: {trials}.",
        _tiles(summary, leaders),
        [
            Section("Systems", dots, "A dot is one run, and the upright line is their mean."),
            Section("Every setting", [_table(place, summary), *_by_relation(summary)]),
            Section(
                "Sensitivity",
                sensitivity_plots(entries, colours, metrics[:2]) if metrics else [],
                "Means, with one standard deviation between runs.",
            ),
            Section("Training", _curves(place, shown, colours, summary["select"])),
            *_winner(place, summary, leaders, points),
            Section("Where the time went", _time(shown)),
        ],
        verdict(summary),
        [*pending, *summary["failures"], *summary["notes"]],
    )


def _tiles(summary: Summary, leaders: Sequence[Entry]) -> list[tuple[str, str]]:
    if summary["best"] is None:
        return []
    best = leaders[0]
    scores = [(with_spread(best, name), titled(name)) for name in summary["metrics"][:3]]
    return [(best.system, "best on validation"), *(tile for tile in scores if tile[0])]


def _dots(entries: Sequence[Entry], colours: dict[str, int], metric: str) -> Strips:
    rows = [
        Strip(
            entry.name,
            with_spread(entry, metric),
            colours[entry.system] if entry.trials else GREY,
            dots=[as_shown(metric, value) for value in entry.scores(metric)],
            middle=as_shown(metric, entry.mean[metric]),
        )
        for entry in entries
        if metric in entry.mean
    ]
    # Baselines far below would squeeze the systems together, so they may fall off the axis.
    runs = [value for row in rows for value in row.dots]
    strongest = max((row.middle or 0 for row in rows if not row.dots), default=None)
    near = strongest is not None and runs and strongest > min(runs) - 3 * (max(runs) - min(runs))
    return Strips(
        titled(metric),
        rows,
        linear_axis([*runs, *([strongest or 0] if near else [])], most_ticks=4),
    )


def _by_relation(summary: Summary) -> list[Table]:
    if not (rows := best_by_relation(summary)):
        return []
    return [Table(f"{summary['best']} by relation", rows[0], list(map(TableRow, rows[1:])))]


def _table(place: Place, summary: Summary) -> Table:
    rows = []
    for entry, cells in sweep_rows(summary):
        page = f"{entry.trials[0]['folder']}/report.html" if entry.selected else None
        link = f"./{quote(page)}" if page and (place / page).exists() else ""
        rows.append(TableRow(cells, entry.selected and entry.system == summary["best"], link))
    note = "Mean ± standard deviation, with scores in percent and the CPU seconds of one run."
    note = " ".join([note, *star_note(summary)])
    return Table("", ["", *summary["metrics"], "runs", "CPU s"], rows, note)


def _curves(
    place: Place, entries: Sequence[Entry], colours: dict[str, int], select: str | None
) -> list[Figure]:
    firsts = {e.system: e.trials[0] for e in reversed(entries) if "scores" in e.trials[0]}
    histories = {
        name: msgspec.json.decode((place / firsts[name]["folder"] / METRICS).read())["history"]
        for name in colours
        if name in firsts
    }
    curves = {"Training loss of each system's first run": ("terms", "task")}
    if select:
        curves[f"{titled(select)}, in the same runs"] = "valid", select.removeprefix("valid.")
    plots = [
        epoch_plot(title, [curve(name, colours[name], h, *what) for name, h in histories.items()])
        for title, what in curves.items()
    ]
    return [plot for plot in plots if any(series.x for series in plot.series)]


def _winner(place: Place, summary: Summary, leaders: Sequence[Entry], points: int) -> list[Section]:
    if summary["best"] is None:
        return []
    best = leaders[0]
    return [
        replace(section, title=f"{section.title}, in {best.system}")
        for section in model_sections(place / best.trials[0]["folder"], points)
    ]


def _time(entries: Sequence[Entry]) -> list[Figure]:
    stages = [
        {k.removeprefix("seconds."): s for k, s in e.mean.items() if k.startswith("seconds.")}
        for e in entries
    ]
    names = sorted(
        {name for each in stages for name in each}, key=lambda n: -sum(s.get(n, 0) for s in stages)
    )
    rows = []
    for entry, seconds in zip(entries, stages, strict=True):
        parts, end = [], 0.0
        for number, name in enumerate(names):
            start, end = end, end + seconds.get(name, 0)
            parts.append((start, end, colour_of(number), f"{name}: {duration(end - start)}"))
        rows.append(Strip(entry.name, duration(end), parts=parts))
    axis = linear_axis([0, *(sum(seconds.values()) for seconds in stages)])
    legend = [(name, colour_of(number)) for number, name in enumerate(names)]
    return [Strips("Wall seconds of one run, by stage", rows, axis, legend=legend)] if names else []
