"""The output folder: which run owns it, and how results appear in it."""

import socket
from dataclasses import dataclass
from urllib.parse import quote

from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.store.transfer import pinned

RESULTS = ("embeddings", "predictions", "config.yaml", "metrics.json")
MANIFEST = "manifest.json"
ATTEMPTS = "attempts"


@dataclass(frozen=True)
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
        clashes = names & {*RESULTS, MANIFEST, "checkpoints", "prometheus"}
        if clashes and not _attempts(place):
            raise InputError(
                f"Config key output is {place}, which holds a {min(clashes)} that no run wrote and "
                "that this one would replace. Name another folder."
            )

    @classmethod
    def claim(cls, place: Place) -> "Output":
        while True:
            attempt = max(_attempts(place), default=0) + 1
            try:
                (place / ATTEMPTS / f"{attempt:06d}").open_for_writing(exclusive=True).close()
            except OSError:
                # Object stores differ in the error that they give for a lost race.
                if attempt not in _attempts(place):
                    raise
            else:
                return cls(pinned(place), attempt)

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
            raise RunError(f"A later run has taken over {self.place}, so this one has stopped.")

    def publish(self, manifest: bytes) -> None:
        """Replace the results with the staged ones. They are whole while the manifest exists."""
        self.check_ownership()
        for name in (MANIFEST, *reversed(RESULTS)):
            (self.place / name).remove()
        for name in RESULTS:
            if (self.staging / name).exists():
                (self.staging / name).move_to(self.place / name)
        (self.place / MANIFEST).write(manifest)
        for child in (self.place / ATTEMPTS).children():
            if child.name.startswith("staged-") and child.name <= self.staging.name:
                child.remove()


def folder_name(name: str) -> str:
    """The name of a type or relation, escaped only if it would not stay one folder."""
    if name.strip(".") and "/" not in name and "\\" not in name:
        return name
    return quote(name, safe="").replace(".", "%2E")


def _attempts(place: Place) -> list[int]:
    return [int(child.name) for child in (place / ATTEMPTS).children() if child.name.isdigit()]
