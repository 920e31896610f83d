"""The training loop, for every model, task and layout."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distgraph.errors import RunError
from distgraph.reporting.events import EpochEnded, Noted, Observer, Stepped
from distgraph.stopping import Pause, PausedError
from distgraph.tasks.base import Epoch
from distgraph.training.batches import Batches
from distgraph.training.checkpointer import Checkpointer
from distgraph.training.learner import Learner
from distgraph.training.state import State


@dataclass(frozen=True)
class Limits:
    """What can end training from outside."""

    pause: Pause
    deadline: float | None
    check_ownership: Callable[[], None]
    """Raises once a later run has taken over. It does not wait."""


class _DeadlineError(Exception):
    pass


class Loop:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        state: State,
        checkpointer: Checkpointer,
        limits: Limits,
        observe: Observer,
    ) -> None:
        self._learner, self._batches, self._state = learner, batches, state
        self._checkpointer, self._limits, self._observe = checkpointer, limits, observe
        self._schedule, self._monitor = learner.schedule, learner.monitor

    def run(self) -> str:
        """Train, leave a checkpoint, and return what ended training. Collective."""
        self._monitor.set("epoch", len(self._state.position.history))
        self._monitor.stamp("last_progress")
        try:
            with self._limits.pause.heeding():
                try:
                    self._train_epochs()
                except _DeadlineError:
                    return self._meet_deadline()
                self._save()
        except FloatingPointError as error:
            raise self._diverged(error) from None
        return self._ended_by()

    def _train_epochs(self) -> None:
        position, traffic = self._state.position, self._learner.group.traffic
        after_epoch = False
        while not self._ended_by():
            self._between_steps(after_epoch=after_epoch)
            first, before = position.step, traffic.totals()
            self._train_epoch()
            self._end_epoch(self._per_step(traffic.totals() - before, first))
            after_epoch = True

    def _ended_by(self) -> str:
        position = self._state.position
        epochs = len(position.history)
        if position.best_epoch and epochs - position.best_epoch >= self._schedule.patience:
            return "patience"
        return "epochs" if epochs >= self._schedule.epochs else ""

    def _train_epoch(self) -> None:
        position, per_epoch = self._state.position, self._batches.per_epoch
        epoch = len(position.history)
        started = time.perf_counter()
        self._begin_epoch(epoch)
        with self._monitor.timing("sample"):
            batches = self._batches.training(epoch, position.step - epoch * per_epoch)
        while position.step < (epoch + 1) * per_epoch:
            with self._monitor.timing("sample"):
                prepared = next(batches)
            terms, examples = self._learner.step(prepared, epoch + 1, position.step)
            position.step += 1
            position.examples += examples
            position.seconds += time.perf_counter() - started
            for name, value in terms.items():
                position.loss_sums[name] = position.loss_sums.get(name, 0.0) + value * examples
            self._checkpointer.release()
            done = position.step - epoch * per_epoch
            self._observe(Stepped(epoch + 1, self._schedule.epochs, done, per_epoch))
            if done < per_epoch:
                self._between_steps(after_epoch=False)
            started = time.perf_counter()

    def _begin_epoch(self, finished: int) -> None:
        learner, batches, best = self._learner, self._batches, self._state.position.best_epoch
        epoch = Epoch(
            number=finished + 1,
            step=finished * batches.per_epoch,
            stalled=best and (finished - best) * batches.per_epoch,
            seed=self._schedule.seed,
            embed=lambda batch: learner.embed(batches.for_inference(batch)),
            most_embedded=batches.most_embedded,
        )
        if learner.task.begin_epoch(epoch):
            batches.forget_training()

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
            if not math.isfinite(value):
                self._monitor.set("loss", value, "total")
                raise FloatingPointError(f"The validation loss is not finite in epoch {epoch}.")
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
        self._monitor.set("epoch", epoch)
        self._monitor.set_each("validation_score", scores)
        self._observe(EpochEnded(epoch, sum(terms.values()), scores))

    def _between_steps(self, *, after_epoch: bool) -> None:
        checkpointer, limits = self._checkpointer, self._limits
        limits.check_ownership()
        opinion = [
            limits.pause.requested,
            time.time() >= (limits.deadline or math.inf),
            checkpointer.age >= self._schedule.checkpoint_seconds,
            not checkpointer.rested,
            checkpointer.busy,
        ]
        # Clocks and signals differ, and all workers must act at the same step.
        pause, late, due, tired, busy = self._learner.group.sum(np.array(opinion, np.int64))
        if pause:
            self._save()
            self._observe(Noted(f"Stopped. {checkpointer.what_is_kept()}"))
            raise PausedError
        if late:
            self._save()
            raise _DeadlineError
        if not busy and (due or (after_epoch and not tired)):
            with self._monitor.timing("checkpoint"):
                checkpointer.copy_state()

    def _save(self) -> None:
        with self._monitor.timing("checkpoint"):
            self._checkpointer.save_now()

    def _meet_deadline(self) -> str:
        position = self._state.position
        if not position.step:
            raise RunError("train.deadline passed before the first step, so there is no model.")
        self._observe(Noted(f"The deadline ends training at step {position.step}."))
        # After the checkpoint, so that a resumed run is the same as if there had been no deadline.
        if position.step % self._batches.per_epoch:
            self._end_epoch({})
        return "deadline"

    def _diverged(self, error: FloatingPointError) -> RunError:
        self._checkpointer.settle()
        kept = self._checkpointer.committed
        advice = "Lower train.learning_rate and train into a new output"
        if kept.history:
            advice += f", or export its best model with train.epochs={len(kept.history)}"
        return RunError(f"{error} {self._checkpointer.what_is_kept()} {advice}.")
