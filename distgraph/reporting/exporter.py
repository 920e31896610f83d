"""The driver's Prometheus endpoint. It speaks for all workers and shards, and outlives them."""

import contextlib
import fcntl
import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Protocol

import msgspec
from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from distgraph.errors import InputError
from distgraph.reporting.families import families
from distgraph.reporting.monitor import Monitor, Readings
from distgraph.settings import Settings, Weight
from distgraph.store.cache import cache_home

STATES = ("starting", "training", "finishing", "finished", "failed")
LAST_SCRAPE_SECONDS = 30.0


class MonitoringSettings(Settings, frozen=True, kw_only=True):
    report: bool = True
    """Whether the run draws report.html."""
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = 0
    """With 0, any free port."""
    linger_seconds: Weight | None = None
    """How long an ended run waits for a last scrape. By default only one that was scraped does."""


class Worker(Protocol):
    @property
    def state(self) -> str: ...

    def readings(self) -> Readings: ...


class Exporter(Collector):
    def __init__(self, run: str) -> None:
        self.driver = Monitor()
        self.workers: dict[int, Worker] = {}
        self.outcome: str | None = None
        self._run = run
        self._scraped, self._scraped_last = threading.Event(), threading.Event()
        for component in ("worker", "shard", "driver"):
            self.driver.add("restarts", 0, component)

    def collect(self) -> Iterator[Metric]:
        outcome, workers = self.outcome, dict(self.workers)
        states = (worker.state for worker in workers.values())
        now = outcome or min(states, key=STATES.index, default=STATES[0])
        run: Readings = {("run_state", state): state == now for state in STATES}
        run[("workers",)] = len(workers)
        readings = {rank: worker.readings() for rank, worker in workers.items()}
        return families(self._run, run | self.driver.readings(), readings)

    def page(self) -> bytes:
        return generate_latest(self)

    @contextlib.contextmanager
    def serving(self, settings: MonitoringSettings, offset: int = 0) -> Iterator[str]:
        """Gives the endpoint's URL. `offset` is added to a fixed port."""
        registry, port = CollectorRegistry(), settings.port and settings.port + offset
        registry.register(_Scrapes(self, self._scraped, self._scraped_last))
        try:
            server, _ = start_http_server(port, settings.host, registry)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot serve metrics on {settings.host}:{port} ({error}). "
                "Change monitoring.host or monitoring.port; port 0 takes any free one."
            ) from None
        host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
        address = f"{f'[{host}]' if ':' in host else host}:{server.server_port}"
        try:
            with _listed(address):
                yield f"http://{address}/metrics"
        finally:
            with contextlib.suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)  # spares the server's half-second poll
            server.shutdown()
            server.server_close()

    def await_last_scrape(self, settings: MonitoringSettings) -> None:
        seconds = settings.linger_seconds
        if seconds is None:
            seconds = LAST_SCRAPE_SECONDS if self._scraped.is_set() else 0
        if self._scraped_last.wait(seconds):
            time.sleep(0.2)  # for the reply to leave


class _Scrapes(Collector):
    """Tells when the exporter has been read, and when after the run's end."""

    def __init__(self, exporter: Exporter, ever: threading.Event, last: threading.Event) -> None:
        self._exporter, self._ever, self._last = exporter, ever, last

    def collect(self) -> Iterator[Metric]:
        ended = self._exporter.outcome
        yield from self._exporter.collect()
        self._ever.set()
        if ended:
            self._last.set()


@contextlib.contextmanager
def _listed(address: str) -> Iterator[None]:
    """A file for Prometheus's `file_sd_configs`. It is locked for as long as its run lives."""
    folder = cache_home() / "prometheus"
    path = folder / f"{uuid.uuid4().hex}.json"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only home must not stop the run
            folder.mkdir(parents=True, exist_ok=True)
            _forget_killed_runs(folder)
            file = stack.enter_context(path.with_suffix(".new").open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps([{"targets": [address]}]), file=file, flush=True)
            stack.callback(Path(file.name).replace(path).unlink, missing_ok=True)
        yield


def _forget_killed_runs(folder: Path) -> None:
    for path in folder.glob("*.json"):
        with contextlib.suppress(OSError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
