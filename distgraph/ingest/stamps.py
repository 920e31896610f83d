"""Tells whether input files have changed, and gives their checksums."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from distgraph.files import Place
from distgraph.ingest.discovery import Inputs
from distgraph.store.manifest import InputFile

HASHED_BYTES = 1 << 26
"""Inputs up to this size are compared by content, so that copying them changes nothing."""
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash")
_LOCAL = "local:"


@dataclass(frozen=True)
class Stamp:
    digest: str
    files: dict[Place, InputFile]

    @contextlib.contextmanager
    def checksums(self) -> Iterator[Callable[[], list[InputFile]]]:
        """Large local files are hashed beside the build, which reads them in any case."""
        ended = threading.Event()

        def complete(place: Place, file: InputFile) -> InputFile:
            if not file.checksum.startswith(_LOCAL):
                return file
            return InputFile(file.name, file.size, _content(place, ended))

        with ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(lambda: [complete(*item) for item in self.files.items()]).result
            finally:
                ended.set()


def stamp_inputs(inputs: Inputs) -> Stamp:
    tables = [*inputs.nodes.items(), *inputs.edges.items()]
    sizes = {p.place: p.place.fs.size(p.place.path) for _, table in tables for p in table.parts}
    small, top = sum(sizes.values()) <= HASHED_BYTES, str(inputs.folder / "")
    files = {
        place: InputFile(
            str(place).removeprefix(top), size, (not small and _version(place)) or _content(place)
        )
        for place, size in sizes.items()
    }
    stamps = [(name, t.settings, [files[part.place] for part in t.parts]) for name, t in tables]
    return Stamp(hashlib.sha256(repr((stamps, inputs.notes)).encode()).hexdigest(), files)


def _version(file: Place) -> str | None:
    if file.is_local:
        # Unlike the modification time, the change time cannot be set back.
        status = Path(file.path).stat()
        return f"{_LOCAL}{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    file.fs.invalidate_cache(file.parent.path)
    info = file.fs.info(file.path)
    versions = ((key.lower(), str(info[key]).strip('"')) for key in _VERSION_KEYS if info.get(key))
    return next(map(":".join, versions), None)


def _content(file: Place, ended: threading.Event | None = None) -> str:
    digest = hashlib.sha256()
    with file.fs.open(file.path, "rb") as stream:
        while not (ended and ended.is_set()) and (block := stream.read(1 << 20)):
            digest.update(block)
    return f"sha256:{digest.hexdigest()}"
