"""Start, watch and end the processes of a test."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=180):
    """The first true result of `check`. A refused connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except OSError:
            pass
        time.sleep(0.2)
    raise TimeoutError(f"{check} stayed false")


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(pid, title=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


def ended(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != "zombie"

    return not any(map(alive, processes))


def private_ray_environment(scratch):
    """Set before Ray is imported, this keeps a cluster on loopback and from any other address."""
    # Ray asks cloud metadata addresses unless HOME holds this file.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": scratch,
        "RAY_TMPDIR": scratch,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def with_small_disk(folder, size, *command):
    """A command line that runs `command` with a small file system on `folder`, for it alone."""
    mount = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot mount a file system")
    return [*prefix, *map(str, command)]
