"""Ask glibc to reuse the memory that training frees."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED = 1 << 30


def keep_freed_memory() -> None:
    """By default each large tensor is mapped anew and every page of it faults on first touch,
    which can cost more than the arithmetic on it. Other C libraries are left alone."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(M_TRIM_THRESHOLD, LARGEST_REUSED)
