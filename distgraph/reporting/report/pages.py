"""Render and write the pages of an output."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2
import msgspec
import yaml

from distgraph.errors import InputError
from distgraph.files import MANIFEST, METRICS, REPORT, SWEEP_SUMMARY, Place, json_file
from distgraph.reporting.events import Noted, Observer
from distgraph.reporting.report.figures import Page
from distgraph.reporting.report.run_page import run_page
from distgraph.reporting.report.sweep_page import sweep_page

SWEEP_BESIDE_RUN = "sweep.html"
POINTS = 1500
"""In the t-SNE, whose cost grows with their square."""


def write_run_report(place: Place, points: int = POINTS) -> Place:
    (place / REPORT).write(_render(run_page(place, points)))
    return place / REPORT


def write_sweep_report(place: Place, points: int = POINTS) -> Place:
    sweep_report(place).write(_render(sweep_page(place, points)))
    return sweep_report(place)


def sweep_report(place: Place) -> Place:
    """A run in the same folder keeps its own page."""
    return place / (SWEEP_BESIDE_RUN if (place / "attempts").exists() else REPORT)


def draw_if_possible(draw: Callable[[Place], Place], place: Place, observe: Observer) -> None:
    """For the end of a run or sweep, whose results matter more than their picture."""
    try:
        draw(place)
    except Exception as error:
        observe(Noted(f"The results are whole, but the report was not drawn: {error!r}"))


def redraw(place: Place, points: int) -> list[Place]:
    """For `distgraph report`."""
    writers = {METRICS: write_run_report, SWEEP_SUMMARY: write_sweep_report}
    found = [write for name, write in writers.items() if (place / name).exists()]
    if not found:
        raise InputError(
            f"{place} holds no {METRICS} or {SWEEP_SUMMARY}. Name the output of a finished run "
            "or of a sweep."
        )
    try:
        files = [write(place, points) for write in found]
    except (ValueError, LookupError, TypeError, FileNotFoundError, yaml.YAMLError) as error:
        raise InputError(
            f"The results in {place} are damaged or not distgraph's ({error!r}). "
            "Run the command that made them again."
        ) from None
    _update_manifest(place)
    return files


def _update_manifest(place: Place) -> None:
    """It lists the size of each of a run's results."""
    if (file := place / MANIFEST).exists():
        manifest = msgspec.json.decode(file.read())
        manifest["files"][REPORT] = place.fs.size((place / REPORT).path)
        file.write(json_file(manifest))


def _render(page: Page) -> bytes:
    return _template().render(page=page).encode(errors="replace")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:.1f}%"
    environment.filters["cut"] = lambda text, n: text if len(text) <= n else f"{text[: n - 1]}…"
    environment.globals["zip"] = zip
    return environment.get_template("page.html")
