"""Progress on standard error: bars on a terminal, and occasional lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from distgraph.reporting.events import Began, EpochEnded, Event, Noted, Observer, Stepped, ignore

SILENCE_BEFORE_EPOCH, SILENCE_BEFORE_STEP = 3, 20
"""Seconds. A step is logged only in an epoch so long that the log would seem to stall."""


@contextmanager
def show_progress(*, enabled: bool = True) -> Iterator[Observer]:
    if not enabled:
        yield ignore
        return
    # Without markup, brackets in the user's names stay text.
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bars = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[scores]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_interactive,
        refresh_per_second=5,
        redirect_stdout=False,
    )
    bar = bars.add_task("Starting", total=None, scores="")
    last_line = 0.0

    def log(text: str, silence: float) -> None:
        nonlocal last_line
        if bars.disable and time.monotonic() - last_line >= silence:
            console.print(text)
            last_line = time.monotonic()

    def observe(event: Event) -> None:
        nonlocal bar
        match event:
            case Began(activity):
                bars.remove_task(bar)
                bar = bars.add_task(activity, total=None, scores="")
                log(activity, 0)
            case Noted(text):
                console.print(text)
            case Stepped(epoch, epochs, step, steps):
                text = f"Epoch {epoch}/{epochs}" + (f", step {step}/{steps}" if steps > 1 else "")
                done = (epoch - 1) * steps + step
                bars.update(bar, description=text, completed=done, total=epochs * steps)
                if step < steps:
                    log(text, SILENCE_BEFORE_STEP)
            case EpochEnded(epoch, loss, valid):
                scores = ", ".join(
                    [f"loss {loss:.4f}", *(f"valid {k} {v:.4f}" for k, v in valid.items())]
                )
                bars.update(bar, scores=scores)
                log(f"Epoch {epoch}: {scores}", SILENCE_BEFORE_EPOCH)

    with bars:
        yield observe
