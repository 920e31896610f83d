"""What surrounds a run in the process that started it: signals, deadline and metrics."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from distgraph.config import Config
from distgraph.deadline import deadline_of
from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.job import Controls, Job
from distgraph.output import LAST_METRICS, Output
from distgraph.reporting.events import Noted, Observer, ignore
from distgraph.reporting.exporter import Exporter
from distgraph.stopping import Pause, signals_to
from distgraph.store.transfer import storage_errors


class Driver:
    def __init__(self, config: Config, observe: Observer) -> None:
        self.observe, self.pause = observe, Pause()
        self.exporter = Exporter(Place.at(config.output).name)
        self.url: str | None = None
        self._deadline = deadline_of(config.train.deadline)
        self._output: Output | None = None

    def adopt(self, job: Job) -> Job:
        """A job that has passed its checks and holds its output."""
        self._output = job.output
        self.exporter.driver.add("restarts", job.output.earlier_runs(), "driver")
        if self.url:
            self.observe(Noted(f"Metrics are at {self.url}"))
        return replace(job, deadline=self._deadline)

    def controls(self, rank: int) -> Controls:
        """For a worker in this process."""
        controls = Controls(ignore if rank else self.observe, self.pause)
        self.exporter.workers[rank] = controls.monitor
        return controls

    def leave_last_metrics(self) -> None:
        # The run's own result, or its own error, matters more than this file.
        with suppress(RunError, *storage_errors()):
            if self._output:
                self._output.check_ownership()
                (self._output.place / LAST_METRICS).write(self.exporter.page())


@contextmanager
def driving(config: Config, observe: Observer) -> Iterator[Driver]:
    driver, settings = Driver(config, observe), config.monitoring
    with ExitStack() as stack:
        if settings.enabled:
            # torchrun starts a driver for each worker.
            offset = int(os.environ.get("RANK", 0)) if "TORCHELASTIC_RUN_ID" in os.environ else 0
            driver.url = stack.enter_context(driver.exporter.serving(settings, offset))
        outcome, lingers = "failed", True
        try:
            with signals_to(driver.pause):
                yield driver
            outcome = "finished"
        except (KeyboardInterrupt, SystemExit, InputError):
            lingers = False
            raise
        finally:
            driver.exporter.outcome = outcome
            if settings.enabled:
                driver.leave_last_metrics()
                if lingers:
                    driver.exporter.await_last_scrape(settings)
