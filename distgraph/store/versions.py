"""The builds inside a store: starting one, making it visible, and removing the others."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.store.manifest import MANIFEST, FileInfo, Manifest, read_manifest, write_manifest
from distgraph.store.reader import describe_file

_BUILD_NAME = re.compile(r"build-[0-9a-f]{32}")


def existing_manifest(store: Place) -> Manifest | None:
    """Refuses a manifest.json that is not a store's, since a build would replace it."""
    if store.fs.isfile(store.path):
        raise InputError(f"{store} is a file, but a store is a folder. Choose another place.")
    return read_manifest(store) if (store / MANIFEST).exists() else None


def is_intact(store: Place, manifest: Manifest) -> bool:
    """Whether every file is there at its full size."""
    build = store / manifest.build
    build.fs.invalidate_cache()
    found = build.fs.find(build.path, detail=True)
    return all(
        found.get((build / name).path, {}).get("size") == info.size
        for name, info in manifest.files.items()
    )


@dataclass(frozen=True)
class Draft:
    """A build that no reader can see yet."""

    store: Place
    name: str
    folder: Path
    """On a local disk, even when the store is not."""

    @property
    def scratch(self) -> Path:
        # Beside the store's files, because the temporary folder is often held in memory.
        return self.folder / "scratch"

    def finish_files(self) -> dict[str, FileInfo]:
        shutil.rmtree(self.scratch, ignore_errors=True)
        paths = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): describe_file(path) for path in paths}

    def commit(self, manifest: Manifest) -> None:
        for name in manifest.files:
            with (self.folder / name).open("rb") as file:
                if self.store.is_local:
                    os.fsync(file.fileno())
                    continue
                with (self.store / self.name / name).open_for_writing() as remote:
                    shutil.copyfileobj(file, remote, 1 << 24)
        if not is_intact(self.store, manifest):
            raise RunError(f"Another build into {self.store} removed this one. Run one at a time.")
        write_manifest(self.store, manifest)
        visible = {self.name, _visible_build(self.store)}
        for child in self.store.children():
            if _BUILD_NAME.fullmatch(child.name) and child.name not in visible:
                with contextlib.suppress(OSError):  # the next build tries again
                    child.remove()


@contextlib.contextmanager
def draft_build(store: Place) -> Iterator[Draft]:
    """Leaves no trace unless the draft is committed."""
    name = f"build-{uuid.uuid4().hex}"
    with contextlib.ExitStack() as cleanup:
        if store.is_local:
            folder = Path(store.path) / name
            for parent in reversed(folder.parents):
                if not parent.exists():
                    cleanup.callback(_remove_if_empty, parent)
            folder.mkdir(parents=True)
        else:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="distgraph-")))
        try:
            yield Draft(store, name, folder)
        finally:
            if _visible_build(store) != name:
                (store / name).remove()


def _visible_build(store: Place) -> str | None:
    try:
        return read_manifest(store).build
    except InputError:
        return None


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
