"""Each worker's Prometheus endpoint."""

import json
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.settings import Settings


class MonitoringSettings(Settings, frozen=True, kw_only=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = 0
    """Worker r listens on port + r. With 0, each takes a free port."""


class Monitor:
    def __init__(self) -> None:
        # A registry of its own, so that one process can train more than once.
        self.registry = registry = CollectorRegistry()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, namespace="distgraph", registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="distgraph", registry=registry)

        self._loss = gauge("loss", "Loss of the last global batch, by term.", "term")
        self._valid = gauge("validation_score", "Scores of the last validation.", "metric")
        self._epoch = gauge("epoch", "Epochs finished.")
        self._speed = gauge("examples_per_second", "This worker's throughput in its last step.")
        self._steps = counter("steps", "Training steps taken.")
        self._examples = counter("examples", "Examples that this worker has trained on.")
        self._seconds = counter("stage_seconds", "Wall time spent, by stage.", "stage")

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds.labels(stage).inc(time.perf_counter() - started)

    def record_step(self, terms: Mapping[str, float], examples: int, seconds: float) -> None:
        for term, value in {**terms, "total": sum(terms.values())}.items():
            self._loss.labels(term).set(value)
        self._steps.inc()
        self._examples.inc(examples)
        self._speed.set(examples / seconds)

    def record_epoch(self, epoch: int, scores: Mapping[str, float]) -> None:
        self._epoch.set(epoch)
        for metric, value in scores.items():
            self._valid.labels(metric).set(value)

    @contextmanager
    def serving(
        self, settings: MonitoringSettings, rank: int, output: Place
    ) -> Iterator[str | None]:
        """Serve the metrics, and list the address in a file for Prometheus's `file_sd_configs`."""
        if not settings.enabled:
            yield None
            return
        port = settings.port and settings.port + rank
        try:
            server, _ = start_http_server(port, settings.host, self.registry)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot serve metrics on {settings.host}:{port} ({error}). "
                "Change monitoring.host or monitoring.port; port 0 takes any free one."
            ) from None
        host = socket.gethostname() if settings.host == "0.0.0.0" else settings.host
        address, targets = f"{host}:{server.server_port}", output / "prometheus" / f"{rank}.json"
        try:
            labels = {"run": output.name, "rank": str(rank)}
            targets.write(json.dumps([{"targets": [address], "labels": labels}]).encode())
            yield f"http://{address}/metrics"
        finally:
            server.shutdown()
            server.server_close()
            targets.remove()
