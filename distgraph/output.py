"""The output folder: which run owns it, and how results appear in it."""

import contextlib
import errno
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from distgraph.errors import InputError, RunError
from distgraph.files import CHECKPOINTS, CONFIG, MANIFEST, METRICS, REPORT, SWEEP_SUMMARY, Place
from distgraph.store.transfer import pinned, storage_errors

RESULTS = (
    "embeddings",
    "predictions",
    "model",
    "attention",
    "sample.parquet",
    REPORT,
    CONFIG,
    METRICS,
)
ATTEMPTS = "attempts"
LAST_METRICS = "metrics.prom"
WITHHELD = "withheld"
WATCH_SECONDS = 1.0


@dataclass
class Output:
    """One run's hold on an output. A later run takes over, and this one can commit no more."""

    place: Place
    attempt: int

    @staticmethod
    def check(place: Place) -> None:
        """Refuse a place in which a run would overwrite what is not its own."""
        if place.fs.isfile(place.path):
            raise InputError(f"Config key output is {place}, which is a file. Name a folder.")
        names = {child.name for child in place.children()}
        if SWEEP_SUMMARY in names:
            names.discard("report.html")  # the sweep's page can be drawn again, as sweep.html
        clashes = names & {*RESULTS, MANIFEST, LAST_METRICS, WITHHELD, CHECKPOINTS}
        if clashes and not _attempts(place):
            raise InputError(
                f"Config key output is {place}, which holds a {min(clashes)} that no run wrote and "
                "that this one would replace. Name another folder."
            )

    @classmethod
    def claim(cls, place: Place) -> "Output":
        place = pinned(place)
        while True:
            output = cls(place, max(_attempts(place), default=0))
            if output._advance(b""):
                return output

    def renew(self) -> None:
        """Fence this run's earlier workers. It never takes the output back from a later run."""
        if not self._advance(b"new workers"):
            raise self._taken_over()

    def earlier_runs(self) -> int:
        entries = self.place.fs.ls((self.place / ATTEMPTS).path, detail=True)
        return sum(entry["type"] == "file" and not entry["size"] for entry in entries) - 1

    @property
    def staging(self) -> Place:
        """Where results are written before they are published."""
        return self.place / ATTEMPTS / f"staged-{self.attempt:06d}"

    def check_visible(self) -> None:
        if self.attempt not in _attempts(self.place):
            raise InputError(
                f"A worker on {socket.gethostname()} cannot see the output {self.place}. "
                "On several machines, name a URL such as s3://, or a folder that they all share."
            )

    def check_ownership(self) -> None:
        if max(_attempts(self.place), default=0) != self.attempt:
            raise self._taken_over()

    @contextlib.contextmanager
    def watched(self) -> Iterator[Callable[[], None]]:
        """Gives a `check_ownership` that is at most a moment old, and never waits for storage."""
        ended, lost = threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(WATCH_SECONDS):
                with contextlib.suppress(*storage_errors()):
                    if max(_attempts(self.place), default=0) > self.attempt:
                        lost.set()

        def check() -> None:
            if lost.is_set():
                raise self._taken_over()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield check
        finally:
            ended.set()

    @contextlib.contextmanager
    def staging_results(self) -> Iterator[None]:
        try:
            yield
        except storage_errors() as error:
            self.check_ownership()
            self._clear_staging(self.attempt)
            raise RunError(
                f"Cannot write the results to {self.place}: {error}. The checkpoints are kept, so "
                "once that is mended the same command exports them without training again."
            ) from None

    def publish(self, manifest: bytes) -> None:
        """Replace the results with the staged ones. They are whole while the manifest exists."""
        # Staged too, so that a full disk is met before anything is removed.
        (self.staging / MANIFEST).write(manifest)
        self.check_ownership()
        for name in (WITHHELD, MANIFEST, *reversed(RESULTS)):
            (self.place / name).remove()
        for name in (*RESULTS, MANIFEST):
            self.check_ownership()
            if (self.staging / name).exists():
                (self.staging / name).move_to(self.place / name)
        self._clear_staging(self.attempt)

    def withhold(self) -> Place:
        """Keep the staged results where they can be looked at, but not mistaken for published."""
        self.check_ownership()
        (self.place / WITHHELD).remove()
        self.staging.move_to(self.place / WITHHELD)
        return self.place / WITHHELD

    def _advance(self, note: bytes) -> bool:
        """Take the next attempt's number, unless another run has."""
        attempt = self.attempt + 1
        try:
            with (self.place / ATTEMPTS / f"{attempt:06d}").open_for_writing(
                exclusive=True
            ) as file:
                file.write(note)
        except OSError as error:
            # Object stores differ in the error that they give for a lost race.
            if error.errno == errno.ENOSPC or attempt not in _attempts(self.place):
                raise
            return False
        self._clear_staging(self.attempt)
        self.attempt = attempt
        return True

    def _clear_staging(self, last: int) -> None:
        for child in (self.place / ATTEMPTS).children():
            if child.name.startswith("staged-") and child.name <= f"staged-{last:06d}":
                with contextlib.suppress(OSError):  # a fenced run may still be writing there
                    child.remove()

    def _taken_over(self) -> RunError:
        return RunError(f"A later run has taken over {self.place}, so this one has stopped.")


def folder_name(name: str) -> str:
    """The name of a type or relation, escaped only if it would not stay one folder."""
    if name.strip(".") and "/" not in name and "\\" not in name:
        return name
    return quote(name, safe="").replace(".", "%2E")


def _attempts(place: Place) -> list[int]:
    return [int(child.name) for child in (place / ATTEMPTS).children() if child.name.isdigit()]
