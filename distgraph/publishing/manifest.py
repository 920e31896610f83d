"""The manifest of a run's results: what they were made from, and how to score with them."""

import platform
import secrets
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec

from distgraph.errors import InputError
from distgraph.files import MANIFEST, Place
from distgraph.store.manifest import InputFile

FORMAT = 1
LIBRARIES = ("distgraph", "torch", "numpy", "numba", "pyarrow")
VERSION_PATTERN = r"\d{8}T\d{6}Z-[0-9a-f]{6}"


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    """Names these results and no others. Later ones sort later."""
    graph: str
    """The store's fingerprint."""
    inputs: list[InputFile]
    config: dict[str, Any]
    libraries: dict[str, str]
    scorer: dict[str, Any] | None
    warm_start: str | None
    """The version that training started from."""
    trained_before: float | None
    """Under a split by time, the moment from which nothing has trained the model."""
    files: dict[str, int]


def new_version() -> str:
    now = datetime.now(UTC)
    return f"{now:%Y%m%dT%H%M%S}Z-{now.microsecond // 1000:03x}{secrets.token_hex(2)[:3]}"


def libraries() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def read_manifest(results: Place) -> Manifest:
    try:
        content = (results / MANIFEST).read()
        if msgspec.json.decode(content)["format"] > FORMAT:
            raise InputError(f"{results} was written by a newer distgraph. Upgrade to read it.")
        return msgspec.json.decode(content, type=Manifest)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, KeyError, TypeError):
        raise InputError(
            f"{results} holds no finished run. Name the `output` of `distgraph train`, or its "
            "`publish.to`, once the run has ended."
        ) from None
