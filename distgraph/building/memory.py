"""The memory that a build may use."""

import contextlib
import os
import re
from pathlib import Path

from distgraph.errors import InputError

SMALLEST = 1 << 20
_BUILD_KEY = "graph.memory (for `distgraph build`, --memory)"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?")


def memory_budget(setting: str | None, processes: int = 1, key: str = _BUILD_KEY) -> int:
    """In bytes, for each process. The default allows for all of them being on one machine."""
    if setting is None:
        return _available() // 2 // processes
    size = _SIZE.fullmatch(setting.strip().lower())
    budget = size and float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) + 1)
    if not budget or budget < SMALLEST:
        raise InputError(
            f"{key} cannot be {setting!r}. Give at least 1MiB, with a unit, like 512MiB or 2GiB."
        )
    return int(budget)


def _available() -> int:
    # In a container the host's memory is visible, but the cgroup's limit is what kills.
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> list[Path]:
    """Those of this process's cgroup and its ancestors, in versions 2 and 1."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                group = Path(path.lstrip("/"))
                groups |= {group, *group.parents}
    root = Path("/sys/fs/cgroup")
    version_2 = [root / group / "memory.max" for group in groups]
    return version_2 + [root / "memory" / group / "memory.limit_in_bytes" for group in groups]
