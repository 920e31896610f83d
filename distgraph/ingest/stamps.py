"""Tells whether input files have changed."""

import hashlib
from pathlib import Path

from distgraph.files import Place
from distgraph.ingest.discovery import Inputs

HASHED_BYTES = 1 << 26
"""Inputs up to this size are compared by content, so that copying them changes nothing."""
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash")


def stamp_inputs(inputs: Inputs) -> str:
    tables = [*inputs.nodes.items(), *inputs.edges.items()]
    files = [
        (str(name), part.path.removeprefix(table.place.parent.path), part)
        for name, table in tables
        for part in table.parts
    ]
    small = sum(part.fs.size(part.path) for _, _, part in files) <= HASHED_BYTES
    stamps = [
        (name, path, (not small and _version(part)) or _content(part)) for name, path, part in files
    ]
    return hashlib.sha256(repr((stamps, inputs.notes)).encode()).hexdigest()


def _version(file: Place) -> str | None:
    if file.is_local:
        # Unlike the modification time, the change time cannot be set back.
        status = Path(file.path).stat()
        return repr((status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    file.fs.invalidate_cache(file.parent.path)
    info = file.fs.info(file.path)
    return next((f"{info['size']} {info[key]}" for key in _VERSION_KEYS if info.get(key)), None)


def _content(file: Place) -> str:
    digest = hashlib.sha256()
    with file.fs.open(file.path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
