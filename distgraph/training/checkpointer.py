"""When checkpoints are written, and writing them while training goes on."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator

from distgraph.errors import RunError
from distgraph.output import Output
from distgraph.reporting.events import Noted, Observer
from distgraph.reporting.monitor import Monitor
from distgraph.store.cache import cache_root
from distgraph.training import checkpoints
from distgraph.training.checkpoints import File
from distgraph.training.state import Position, State

SHORTEST_GAP, GAP_IN_COSTS = 1.0, 20
"""Short epochs share a checkpoint: one is skipped if the last began less than this many seconds
ago, or less than this many times what it cost."""
BYTES_A_SECOND = 500e6
"""For the cost of the first."""


class Checkpointer:
    """Its methods are collective, and its properties are this worker's opinion."""

    def __init__(
        self,
        state: State,
        output: Output,
        identity: checkpoints.Identity,
        monitor: Monitor,
        observe: Observer,
    ) -> None:
        self._state, self._output, self._identity = state, output, identity
        self._monitor, self._observe = monitor, observe
        # A group of its own, since the writers talk while the trainers do.
        self._group = state.group.sibling()
        self._writer: threading.Thread | None = None
        size = sum(rows.nbytes for name in state.tables for rows in state.rows(name).values())
        self._began, self._gap = time.monotonic(), GAP_IN_COSTS * size / BYTES_A_SECOND
        self.committed = state.position.frozen()
        """Where the newest checkpoint is. At step 0 there is none."""
        monitor.stamp("checkpoint")
        monitor.add("checkpoint_failures", 0)

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @property
    def busy(self) -> bool:
        return bool(self._writer and self._writer.is_alive())

    @property
    def rested(self) -> bool:
        return self.age >= self._gap

    def copy_state(self) -> None:
        """For `release` to write. A large copy lies in a file, so memory does not double."""
        if self._state.position.step == self.committed.step:
            return
        self._began = time.monotonic()
        files = _spooled(checkpoints.files_of(self._state))
        arguments = files, self._state.position.frozen(), self.age
        self._writer = threading.Thread(target=self._write_behind, args=arguments, daemon=True)

    def release(self) -> None:
        """The copied state has given a finite loss, so it is worth keeping."""
        if self._writer and not self._writer.ident:
            self._writer.start()

    def settle(self) -> None:
        """Wait for a released copy, and drop any other."""
        if self._writer and self._writer.ident:
            self._writer.join()
        self._writer = None

    def save_now(self) -> None:
        self.settle()
        position = self._state.position
        if self.committed.step != position.step:
            problem = self._write(checkpoints.files_of(self._state), position.frozen())
            if problem:
                raise RunError(f"{problem} {self.what_is_kept()}")

    def what_is_kept(self) -> str:
        if not self.committed.step:
            return "There is no earlier checkpoint."
        return f"The checkpoint of step {self.committed.step} is kept."

    def _write_behind(self, files: Iterable[File], position: Position, copying: float) -> None:
        try:
            if problem := self._write(files, position):
                self._observe(Noted(f"{problem} Training goes on. {self.what_is_kept()}"))
        except RuntimeError:
            return  # a worker is lost or the run is taken over, which the trainer finds too
        self._gap = max(SHORTEST_GAP, GAP_IN_COSTS * (copying + time.thread_time()))

    def _write(self, files: Iterable[File], position: Position) -> str | None:
        problem = checkpoints.write(files, position, self._identity, self._output, self._group)
        if problem:
            self._monitor.add("checkpoint_failures", 1)
            place = self._output.place
            return f"Cannot write the checkpoint of step {position.step} to {place}: {problem}."
        self.committed = position
        self._monitor.stamp("checkpoint")
        return None


def _spooled(files: Iterable[File]) -> Iterator[File]:
    """Takes the files now, and gives them later. An error is given later too, to be shared."""
    spool = tempfile.SpooledTemporaryFile(checkpoints.PART_BYTES, dir=str(cache_root()))  # noqa: SIM115
    sizes: list[tuple[str | None, int]] = []
    failure: Exception | None = None
    try:
        sizes += ((table, spool.write(content)) for table, content in files)
        spool.seek(0)
    except (OSError, FloatingPointError) as error:
        failure = error

    def replay() -> Iterator[File]:
        with spool:
            if failure:
                raise failure
            yield from (File(table, spool.read(size)) for table, size in sizes)

    return replay()
