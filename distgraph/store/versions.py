"""The builds inside a store: starting one, making it visible, and removing the others."""

import contextlib
import re
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from distgraph.errors import InputError, RunError
from distgraph.files import MANIFEST, Place
from distgraph.store.cache import work_folder
from distgraph.store.manifest import Manifest, read_manifest, write_manifest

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

    @property
    def place(self) -> Place:
        return self.store / self.name

    @property
    def scratch(self) -> Place:
        return self.place / "scratch"

    @property
    def claim(self) -> Place:
        """A file that exists for as long as this build may go on."""
        return self.scratch / "claim"

    @contextlib.contextmanager
    def local_folder(self) -> Iterator[Path]:
        """Empty, and on this machine's disk even when the store is not."""
        self._check_claim()
        if self.store.is_local:  # beside the store's files, so that they need only be renamed
            with tempfile.TemporaryDirectory(dir=self.scratch.path) as folder:
                yield Path(folder)
        else:
            with work_folder() as cached:
                yield cached

    def commit(self, manifest: Manifest) -> None:
        self._check_claim()
        self.scratch.remove()
        earlier = _visible_build(self.store)
        if not is_intact(self.store, manifest):
            raise self._lost()
        write_manifest(self.store, manifest)
        if earlier and _BUILD_NAME.fullmatch(earlier):
            with contextlib.suppress(OSError):  # the next build tries again
                (self.store / earlier).remove()

    def _check_claim(self) -> None:
        if not self.claim.exists():
            raise self._lost()

    def _lost(self) -> RunError:
        return RunError(
            f"The unfinished build in {self.store} cannot be found. Either a later build has taken "
            "over, or not every machine sees that folder. Run one build at a time, and on a "
            "cluster keep the tables and the store in object storage or on a shared disk."
        )


@contextlib.contextmanager
def draft_build(store: Place) -> Iterator[Draft]:
    """Takes over from any unfinished build, and leaves no trace unless it is committed."""
    draft = Draft(store, f"build-{uuid.uuid4().hex}")
    with contextlib.ExitStack() as cleanup:
        if store.is_local:
            for parent in reversed(Path(draft.place.path).parents):
                if not parent.exists():
                    cleanup.callback(_remove_if_empty, parent)
        remove_debris(store)
        try:
            draft.claim.write(b"")
            yield draft
        finally:
            if _visible_build(store) != draft.name:
                draft.place.remove()


def remove_debris(store: Place) -> None:
    """Remove every build but the visible one. One that is still running stops at its next task."""
    for child in store.children():
        if _BUILD_NAME.fullmatch(child.name) and child.name != _visible_build(store):
            with contextlib.suppress(OSError):  # the next build tries again
                Draft(store, child.name).claim.remove()
                # It may have committed just before it lost its claim.
                if child.name != _visible_build(store):
                    child.remove()


def _visible_build(store: Place) -> str | None:
    try:
        return read_manifest(store).build
    except InputError:
        return None


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
