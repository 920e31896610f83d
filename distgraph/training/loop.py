"""The training loop, for every model, task and layout."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from distgraph.reporting.events import EpochEnded, Observer, Stepped
from distgraph.training.batches import Batches
from distgraph.training.learner import Learner
from distgraph.training.state import State


class Loop:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        state: State,
        save: Callable[[], None],
        observe: Observer,
    ) -> None:
        self._learner, self._batches, self._state = learner, batches, state
        self._save, self._observe = save, observe
        self._schedule, self._monitor = learner.schedule, learner.monitor
        self._saved_step, self._saved_at = state.position.step, time.monotonic()

    def run(self) -> None:
        """Train until the epochs or the patience run out, and leave a checkpoint. Collective."""
        while not self._finished():
            traffic, first = self._learner.group.traffic, self._state.position.step
            before = traffic.totals()
            self._train_epoch()
            self._end_epoch(self._per_step(traffic.totals() - before, first))
            self._checkpoint_if_due()
        self._checkpoint()

    def _finished(self) -> bool:
        position = self._state.position
        epochs = len(position.history)
        stalled = position.best_epoch and epochs - position.best_epoch >= self._schedule.patience
        return epochs >= self._schedule.epochs or bool(stalled)

    def _train_epoch(self) -> None:
        position, per_epoch = self._state.position, self._batches.per_epoch
        epoch = len(position.history)
        started = time.perf_counter()
        with self._monitor.timing("sample"):
            batches = self._batches.training(epoch, position.step - epoch * per_epoch)
        while position.step < (epoch + 1) * per_epoch:
            with self._monitor.timing("sample"):
                prepared = next(batches)
            terms, examples = self._learner.step(prepared, epoch + 1, position.step)
            seconds = time.perf_counter() - started
            position.step += 1
            position.examples += examples
            position.seconds += seconds
            for name, value in terms.items():
                position.loss_sums[name] = position.loss_sums.get(name, 0.0) + value * examples
            self._monitor.record_step(terms, prepared.batch.size, seconds)
            done = position.step - epoch * per_epoch
            self._observe(Stepped(epoch + 1, self._schedule.epochs, done, per_epoch))
            if done < per_epoch:
                self._checkpoint_if_due()
            started = time.perf_counter()

    def _per_step(self, own: Counter[str], first: int) -> dict[str, float]:
        """All workers' traffic, as a mean over the steps since `first`."""
        totals = sum(self._learner.group.gather(own), Counter[str]())
        return {name: n / (self._state.position.step - first) for name, n in sorted(totals.items())}

    def _end_epoch(self, traffic: dict[str, float]) -> None:
        position = self._state.position
        scores: dict[str, float] = {}
        epoch = len(position.history) + 1
        if self._learner.task.valid_size:
            with self._monitor.timing("validate"):
                scores, value = self._learner.validate(self._batches.validation())
            if position.best_value is None or value < position.best_value:
                position.best_epoch, position.best_value = epoch, value
                self._state.keep_as_best()
        terms = {name: s / max(position.examples, 1) for name, s in position.loss_sums.items()}
        position.history.append(
            {
                "epoch": epoch,
                "loss": sum(terms.values()),
                "examples": position.examples,
                "seconds": position.seconds,
                "terms": terms,
                "valid": scores,
                **({"traffic": traffic} if traffic else {}),
            }
        )
        position.loss_sums, position.examples, position.seconds = {}, 0, 0.0
        self._monitor.record_epoch(epoch, scores)
        self._observe(EpochEnded(epoch, sum(terms.values()), scores))

    def _checkpoint_if_due(self) -> None:
        due = time.monotonic() - self._saved_at >= self._schedule.checkpoint_seconds
        # Clocks differ, and all workers must save at the same step.
        if self._learner.group.sum(np.array([int(due)]))[0]:
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._state.position.step != self._saved_step:
            with self._monitor.timing("checkpoint"):
                self._save()
        self._saved_step, self._saved_at = self._state.position.step, time.monotonic()
