"""The parts that pages are made of. They hold plain text and numbers; the templates escape them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from distgraph.reporting.report.axes import Axis

COLOURS = 10
"""In the style sheet. Further series, and baselines, are grey."""
GREY = -1


@dataclass(frozen=True)
class Series:
    name: str
    colour: int
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "both"] = "line"
    spread: Sequence[float] = ()
    """Drawn above and below each point."""
    hints: Sequence[str] = ()


@dataclass(frozen=True)
class Plot:
    title: str
    series: Sequence[Series]
    x: Axis
    y: Axis
    x_label: str = ""
    mark: tuple[float, str] | None = None
    """A vertical line and its name."""
    note: str = ""
    kind: str = "plot"

    @property
    def legend(self) -> list[tuple[str, int]]:
        return [(series.name, series.colour) for series in self.series]

    def points(self, series: Series, width: int, height: int) -> list[tuple[float, float]]:
        """From the top left of a box of that size."""
        return [
            (round(width * self.x.at(x), 1), round(height * (1 - self.y.at(y)), 1))
            for x, y in zip(series.x, series.y, strict=True)
        ]


@dataclass(frozen=True)
class Strip:
    """One labelled row along an axis: a bar, dots, a box, or bars laid end to end."""

    label: str
    text: str
    colour: int = 0
    bar: float | None = None
    dots: Sequence[float] = ()
    middle: float | None = None
    box: Sequence[float] = ()
    """The ends of the whisker and of the box, ascending."""
    parts: Sequence[tuple[float, float, int, str]] = ()
    """Start, end, colour and hint."""


@dataclass(frozen=True)
class Strips:
    title: str
    rows: Sequence[Strip]
    axis: Axis
    note: str = ""
    legend: Sequence[tuple[str, int]] = ()
    kind: str = "strips"


@dataclass(frozen=True)
class Heatmap:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float]]
    shades: Sequence[Sequence[int]]
    ends: tuple[str, str]
    """The values of the lightest and the darkest shade."""
    note: str = ""
    kind: str = "heatmap"

    @cached_property
    def paths(self) -> dict[int, str]:
        """A stroke for each cell, by shade. An element a cell would make a large map megabytes."""
        strokes: dict[int, list[str]] = {}
        for row, shades in enumerate(self.shades):
            for column, shade in enumerate(shades):
                strokes.setdefault(shade, []).append(f"M{column} {row}h1")
        return {shade: "".join(each) for shade, each in strokes.items()}


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[str]
    strong: bool = False
    link: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[TableRow]
    note: str = ""
    kind: str = "table"


@dataclass(frozen=True)
class Listing:
    text: str
    kind: str = "listing"


@dataclass(frozen=True)
class Folded:
    """Figures that are shown on a click."""

    title: str
    figures: Sequence["Figure"]
    kind: str = "folded"


Figure = Plot | Strips | Heatmap | Table | Listing | Folded


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure]
    text: str = ""
    narrow: bool = False
    """Whether its figures are many and small."""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    tiles: Sequence[tuple[str, str]]
    """A figure, and what it is."""
    sections: Sequence[Section]
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()


def colour_of(number: int) -> int:
    return number if 0 <= number < COLOURS else GREY
