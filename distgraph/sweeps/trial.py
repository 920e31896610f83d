"""One run of a sweep, and the record that it leaves in its folder."""

import gc
import os
import socket
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from distgraph.config import load_config
from distgraph.errors import InputError, RunError
from distgraph.files import CHECKPOINTS, MANIFEST, REPORT, Place
from distgraph.pipeline import run
from distgraph.reporting.events import Observer, ignore
from distgraph.reporting.evidence import NODES, WEIGHTS
from distgraph.reporting.scores import flat_scores
from distgraph.sweeps.design import Raw
from distgraph.sweeps.space import Values

RECORD = "trial.json"
MARK = ".sweep"
"""Beside the trials. It tells that their folder, and the files next to that, are a sweep's."""
WORTH_COLLECTING = 2.0
"""Seconds. A shorter trial leaves little garbage, and a collection would slow it noticeably."""
BULK = (
    MANIFEST,
    CHECKPOINTS,
    "embeddings",
    "predictions",
    "model",
    REPORT,
    WEIGHTS,
    NODES,
)
"""What a finished trial can do without. The manifest goes first, as it vouches for the rest."""


class Outcome(msgspec.Struct, omit_defaults=True):
    scores: dict[str, float] = {}
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Trial:
    config: Raw
    seed: int
    repeat: Values
    directory: str = field(default_factory=lambda: str(Path.cwd()))
    """Where the user's own model may lie."""

    @property
    def place(self) -> Place:
        return Place.at(self.config["output"])

    @property
    def name(self) -> str:
        return self.config["output"].rpartition("/")[2]

    def earlier_outcome(self) -> Outcome | None:
        try:
            return msgspec.json.decode((self.place / RECORD).read(), type=Outcome)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def run(self, observe: Observer = ignore) -> Outcome:
        """A failure is returned and not recorded, so that the next sweep tries again."""
        if self.directory not in sys.path:
            sys.path.append(self.directory)
        wall, cpu = time.perf_counter(), _cpu_seconds()
        try:
            self._check_visible()
            metrics = run(load_config(self.config), observe)
            if metrics["stopped"] == "deadline":
                raise RunError("It was cut short by train.deadline, so it cannot be compared yet.")
            # Of a trial with several processes, this one's CPU time is only a small part.
            alone = metrics["cluster"] == {"shards": 1, "workers": 1}
            outcome = Outcome(
                flat_scores(metrics),
                round(_cpu_seconds() - cpu, 2) if alone else None,
                round(time.perf_counter() - wall, 2),
            )
            (self.place / RECORD).write(msgspec.json.encode(outcome))
        except (InputError, RunError, OSError) as error:
            outcome = Outcome(error=str(error))
        except Exception as error:
            outcome = Outcome(error=_located(error))
        # A model's stages refer to each other, and the next trial may need their memory.
        if time.perf_counter() - wall > WORTH_COLLECTING:
            gc.collect()
        return outcome

    def _check_visible(self) -> None:
        if not (self.place.parent / MARK).exists():
            raise InputError(
                f"A trial on {socket.gethostname()} cannot see {self.place.parent}. On several "
                "machines, set output to a URL such as s3://, or to a folder that they all share."
            )


def remove_bulk(place: Place) -> None:
    for name in BULK:
        (place / name).remove()


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _located(error: Exception) -> str:
    """With the innermost line outside the installed libraries, which is likely the user's."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "site-packages" not in f.filename), frames[-1])
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
