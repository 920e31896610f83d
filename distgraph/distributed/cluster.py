"""Join the user's Ray cluster, or start a private one that stays on this machine."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from sys import platform

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import RunError
from distgraph.threads import thread_count

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Otherwise Ray finds its address by a route to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo" if platform == "linux" else "lo0",
}


@contextmanager
def connected(settings: ClusterSettings) -> Iterator[None]:
    """A connection that the caller made with ray.init is used, and left open."""
    if ray.is_initialized():
        yield
        return
    address = settings.address or os.environ.get("RAY_ADDRESS", "local")
    with _private(settings.workers) if address == "local" else _joined(address):
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise RunError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(workers: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="dg", ignore_cleanup_errors=True) as scratch:
        # Ray asks cloud metadata addresses unless HOME holds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        home = str(Path.home())
        try:
            with environment(PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
                _reread_environment()
                try:
                    with environment({"HOME": scratch}):
                        ray.init(
                            address="local",
                            num_cpus=max(workers, thread_count()),
                            include_dashboard=False,
                            log_to_driver=False,
                            logging_level=logging.ERROR,
                            runtime_env={"env_vars": {"HOME": home}},
                        )
                    yield
                finally:
                    ray.shutdown()
        finally:
            _reread_environment()


def _reread_environment() -> None:
    """Ray reads these settings when it is imported, which the user's program may have done."""
    setting = os.environ.get(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, str(platform == "linux"))
    ray_constants.ENABLE_RAY_CLUSTER = setting.lower() in ("1", "true")
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
