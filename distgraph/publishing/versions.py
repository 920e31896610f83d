"""A folder of published versions. One small file names the current one, so readers never mix two.

TO/current.json    {"version": V, "path": "versions/V"}
TO/versions/V/     a run's results, never changed
"""

import re
from collections.abc import Callable

import msgspec

from distgraph.errors import InputError
from distgraph.files import MANIFEST, Place
from distgraph.publishing.manifest import VERSION_PATTERN, Manifest
from distgraph.store.transfer import copy

CURRENT, VERSIONS = "current.json", "versions"


class Pointer(msgspec.Struct):
    version: str
    path: str


def current_version(to: Place) -> str | None:
    try:
        version = msgspec.json.decode((to / CURRENT).read(), type=Pointer).version
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError:
        version = ""
    if not re.fullmatch(VERSION_PATTERN, version):
        raise InputError(
            f"{to / CURRENT} names no published version. Remove it, or publish elsewhere."
        )
    return version


def results_at(place: Place) -> Place:
    """The current version of a published folder. Any other place is taken as it is."""
    version = current_version(place)
    return place / VERSIONS / version if version else place


def release(
    results: Place, manifest: Manifest, to: Place, keep: int, check: Callable[[], None]
) -> None:
    """Copy results to a new version and make it current, unless `check` raises."""
    before, target = current_version(to), to / VERSIONS / manifest.version
    for name in (*manifest.files, MANIFEST):
        copy(results / name, target / name)
    check()
    _point(to, manifest.version)
    # A reader may be in the middle of the version that was current until now.
    kept = {*_whole(to)[-keep:], before}
    for old in _all(to):
        if old not in kept and old < manifest.version:
            (to / VERSIONS / old / MANIFEST).remove()
            (to / VERSIONS / old).remove()


def roll_back(to: Place, version: str | None) -> str:
    """Make `version` current, by default the one before the current one."""
    current, whole = current_version(to), _whole(to)
    if not current:
        raise InputError(f"Nothing is published in {to}. Name the `publish.to` of a run.")
    version = version or max((other for other in whole if other < current), default=None)
    if version is None or version not in whole:
        wanted = repr(version) if version else f"before {current}"
        raise InputError(f"{to} has no version {wanted}. It has: {', '.join(whole)}.")
    _point(to, version)
    return version


def _point(to: Place, version: str) -> None:
    (to / CURRENT).write(msgspec.json.encode(Pointer(version, f"{VERSIONS}/{version}")) + b"\n")


def _all(to: Place) -> list[str]:
    names = (child.name for child in (to / VERSIONS).children())
    return [name for name in names if re.fullmatch(VERSION_PATTERN, name)]


def _whole(to: Place) -> list[str]:
    return [version for version in _all(to) if (to / VERSIONS / version / MANIFEST).exists()]
