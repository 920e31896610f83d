"""Have glibc reuse freed memory.

By default it maps each large array anew, and every page then faults on first touch, which can
cost more than the arithmetic on it.
"""

import ctypes
import platform
import resource
import sys

import numpy as np
import psutil

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED = 1 << 30


def keep_freed_memory() -> None:
    """For training, which owns its process. Other C libraries are left alone."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(M_TRIM_THRESHOLD, LARGEST_REUSED)


def expect_large_arrays() -> None:
    """For use inside the caller's program. It changes no setting: glibc reuses blocks up to the
    size of the largest that has been freed, if that is under 32 MiB."""
    np.empty(31 << 20, np.uint8)


def resident_memory() -> int:
    return psutil.Process().memory_info().rss


def peak_memory() -> int:
    """The most bytes that this process has had resident, mapped files included."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
