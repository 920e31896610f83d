"""Folders on a local disk or behind any fsspec URL."""

import contextlib
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
import msgspec
from fsspec.implementations.local import LocalFileSystem

from distgraph.errors import InputError

MANIFEST = "manifest.json"
"""Written last, it makes a store, a checkpoint or a run's results visible."""
METRICS, CONFIG, REPORT, SWEEP_SUMMARY = "metrics.json", "config.yaml", "report.html", "sweep.json"
CHECKPOINTS = "checkpoints"


def json_file(value: object) -> bytes:
    """Indented, since people read these files too."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def refuse_password(location: str) -> None:
    """Locations are logged and saved with the results, so none may hold a secret."""
    # An S3 secret may hold a slash, which a port followed by a path does too.
    secret = r"://[^/:@]*:(?!\d+/|/)[^@]+@|://[^?]*\?(.*&)?[\w-]*(sig|signature|token|key|secret)="
    if re.search(secret, location, re.IGNORECASE):
        raise InputError(
            f"A {location.partition('://')[0]}:// address holds a password or token. Remove it, "
            "and give it in the environment, as AWS_SECRET_ACCESS_KEY or FSSPEC_<PROTOCOL>_<KEY>."
        )


@dataclass(frozen=True)
class Place:
    """An absolute path on a file system. It may name a file, a folder or nothing yet."""

    fs: Any
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Place":
        refuse_password(os.fspath(location))
        try:
            fs, path = fsspec.core.url_to_fs(os.fspath(location))
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {location}: {error}") from None
        return cls(fs, path)

    def __truediv__(self, name: str) -> "Place":
        return Place(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Place":
        return Place(self.fs, self.path.rpartition("/")[0] or "/")

    def exists(self) -> bool:
        self.fs.invalidate_cache(self.parent.path)
        return self.fs.exists(self.path)

    def children(self) -> list["Place"]:
        """Sorted by name. A missing folder has none."""
        self.fs.invalidate_cache(self.path)
        try:
            paths = self.fs.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = {path.rstrip("/") for path in paths} - {self.path}
        return [Place(self.fs, path) for path in sorted(found)]

    def read(self) -> bytes:
        return self.fs.cat_file(self.path)

    def open_for_writing(self, *, exclusive: bool = False) -> BinaryIO:
        """With `exclusive`, raises FileExistsError if the file is already there."""
        self.fs.makedirs(self.parent.path, exist_ok=True)
        return self.fs.open(self.path, "xb" if exclusive else "wb")

    def write(self, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        if not self.is_local:
            self.fs.pipe_file(self.path, content)  # an object appears whole
            return
        draft = self.parent / f".{uuid.uuid4().hex}.draft"
        try:
            with draft.open_for_writing() as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(draft.path).replace(self.path)
        finally:
            Path(draft.path).unlink(missing_ok=True)

    def move_to(self, target: "Place") -> None:
        self.fs.makedirs(target.parent.path, exist_ok=True)
        if self.is_local:
            Path(self.path).replace(target.path)
            return
        # File by file: mv() would expand *, ? and [, and some servers refuse to copy a folder.
        for path in self.fs.find(self.path):
            self.fs.cp_file(path, target.path + path.removeprefix(self.path))
            self.fs.rm_file(path)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            # rm() would expand *, ? and [ in the user's path, and could remove other folders.
            if self.is_local:
                self.fs.rm(self.path, recursive=True)
            else:
                for path in self.fs.find(self.path):
                    self.fs.rm_file(path)
