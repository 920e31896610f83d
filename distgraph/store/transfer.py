"""Moves whole files between a local disk and any file system, a few megabytes at a time."""

import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fsspec.implementations.local import LocalFileSystem

from distgraph.files import Place
from distgraph.store.manifest import FileInfo

_REQUEST_BYTES = 1 << 24
_RETRIES = {"mode": "standard", "max_attempts": 25}
"""Waits are random and at most 20 s, so this rides out two minutes, and gives up after four."""


def local_place(path: Path) -> Place:
    """Without reading the path as a URL."""
    return Place(LocalFileSystem(), str(path.absolute()))


def pinned(place: Place) -> Place:
    """An S3 place for long work: it outlasts an outage, and keeps its endpoint in any process.

    It is tried first as it is, so that a wrong address fails at once. Credentials from the
    environment are not copied: each machine uses its own.
    """
    if "s3" not in place.fs.protocol or "retries" in place.fs.config_kwargs:
        return place
    place.exists()
    endpoint, options = place.fs.s3.meta.endpoint_url, dict(place.fs.storage_options)
    options["config_kwargs"] = {**place.fs.config_kwargs, "retries": _RETRIES}
    if ".amazonaws." not in endpoint and "endpoint_url" not in options.get("client_kwargs", {}):
        options["endpoint_url"] = endpoint
    return Place(type(place.fs)(**options), place.path)


def storage_errors() -> tuple[type[Exception], ...]:
    """s3fs lets botocore's errors through, such as no credentials or no answer."""
    botocore = sys.modules.get("botocore.exceptions")
    return (OSError, botocore.BotoCoreError, botocore.ClientError) if botocore else (OSError,)


def describe_file(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return _describe(iter(lambda: file.read(1 << 20), b""))


def deliver(path: Path, target: Place) -> None:
    """Move a local file."""
    if target.is_local:
        local_place(path).move_to(target)
        return
    with path.open("rb") as file, target.open_for_writing() as remote:
        shutil.copyfileobj(file, remote, _REQUEST_BYTES)
    path.unlink()


def copy(source: Place, target: Place) -> None:
    if source.fs is target.fs:  # an object store then copies within itself
        target.fs.makedirs(target.parent.path, exist_ok=True)
        source.fs.cp_file(source.path, target.path)
        return
    with target.open_for_writing() as file:
        download(source, file)


def download(place: Place, target: BinaryIO) -> FileInfo:
    """Returns the size and checksum of what arrived."""

    def blocks() -> Iterator[bytes]:
        place.fs.invalidate_cache(place.path)  # another process may have written it since
        with place.fs.open(place.path, "rb", cache_type="none") as remote:
            while block := remote.read(_REQUEST_BYTES):
                target.write(block)
                yield block
        target.flush()

    return _describe(blocks())


def _describe(blocks: Iterator[bytes]) -> FileInfo:
    checksum = size = 0
    for block in blocks:
        checksum, size = zlib.crc32(block, checksum), size + len(block)
    return FileInfo(size, checksum)
