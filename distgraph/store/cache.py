"""This user's folder on the local disk: fetched files and working files.

A folder in use holds a shared lock. The kernel releases it however its process ends, so whatever
is not locked can be removed.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.store.manifest import FileInfo
from distgraph.store.transfer import download, pinned


def cache_home() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("DISTGRAPH_CACHE") or f"{caches}/distgraph").expanduser().absolute()


def cache_root() -> Path:
    # A level of its own, since the chosen folder may be a volume that everyone can write to.
    root = cache_home() / f"user-{os.getuid()}"
    remedy = "Set DISTGRAPH_CACHE to a folder of yours on a local disk."
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.is_symlink() or root.stat().st_uid != os.getuid():
            raise InputError(f"The cache {root} is a link or belongs to another user. {remedy}")
        root.chmod(0o700)
    except OSError as error:
        raise InputError(f"Cannot keep a cache in {root}: {error}. {remedy}") from None
    return root


class BuildCache:
    """The local folder of one build of a store. It is kept for as long as this object lives."""

    def __init__(self, store: Place, build: str) -> None:
        stores = cache_root() / "stores"
        endpoint = pinned(store).fs.storage_options.get("endpoint_url")
        builds = stores / _file_name(str(store), endpoint)
        self.folder = builds / _file_name(build)
        weakref.finalize(self, os.close, _hold(self.folder))
        _sweep(builds)
        if store.is_local:
            with contextlib.suppress(FileExistsError):
                (builds / _ORIGIN).symlink_to(store.path)
        _forget_removed_stores(stores)

    def fetch(self, place: Place, name: str, expected: FileInfo) -> Path:
        """Only a complete copy with the right checksum ever gets its name."""
        path = self.folder / "files" / name
        if not _has_size(path, expected.size):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".lock").open("wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # one process fetches, and the others wait
                if not _has_size(path, expected.size):
                    _fetch(place, path, expected)
        return path


_ORIGIN = "origin"
"""A link to a local store, which dangles once the store is gone."""


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """Removed afterwards or, if the process is killed, when the next one is made."""
    folder = cache_root() / "work" / uuid.uuid4().hex
    lock = _hold(folder)
    try:
        _sweep(folder.parent)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def unnamed_copy(place: Place) -> BinaryIO:
    """A local copy that disappears when it is closed, or with the process."""
    copy = tempfile.TemporaryFile(dir=cache_root())  # noqa: SIM115
    download(place, copy)
    copy.seek(0)
    return copy


def _file_name(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _has_size(path: Path, size: int) -> bool:
    return path.exists() and path.stat().st_size == size


def _fetch(place: Place, path: Path, expected: FileInfo) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            if download(place, file) != expected:
                raise OSError("its checksum is wrong")
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _hold(folder: Path) -> int:
    """Make the folder and lock it. Tries again if another process sweeps it away meanwhile."""
    while True:
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as undo:
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
            undo.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(lock), folder.stat()):
                undo.pop_all()
                return lock


def _sweep(parent: Path) -> None:
    """Remove the folders that no process holds."""
    for folder in parent.iterdir():
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            undo.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), folder.stat()):
                shutil.rmtree(folder)


def _forget_removed_stores(stores: Path) -> None:
    for builds in stores.iterdir():
        with contextlib.suppress(OSError):
            origin = builds / _ORIGIN
            if origin.is_symlink() and not origin.exists():
                _sweep(builds)
                if list(builds.iterdir()) == [origin]:
                    origin.unlink()
                    builds.rmdir()
