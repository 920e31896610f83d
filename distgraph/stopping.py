"""Stopping on request: SIGTERM and Ctrl-C wait for a checkpoint, where one can be written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 1.0
"""A terminal and a supervisor both pass on one Ctrl-C. That does not count as insisting."""


class PausedError(Exception):
    """Training has stopped on request, and a checkpoint holds its last step."""


class Pause:
    """A request that training write a checkpoint and stop."""

    def __init__(self) -> None:
        self.requested = False
        self.heeded = False
        """Whether a training loop is there to see a request."""
        self.signal = 0
        self._signalled_at = 0.0

    @contextmanager
    def heeding(self) -> Iterator[None]:
        self.heeded = True
        try:
            yield
        finally:
            self.heeded = False
        self.end_if_signalled()

    def end_if_signalled(self) -> None:
        # For SIGTERM too: it is the one exception that Ray's blocking calls pass on intact.
        if self.signal:
            raise KeyboardInterrupt

    def on_signal(self, number: int, _frame: object) -> None:
        insisting = bool(self.signal)
        if insisting and time.monotonic() - self._signalled_at < ECHO_SECONDS:
            return
        self.requested, self.signal, self._signalled_at = True, number, time.monotonic()
        if insisting or not self.heeded:
            self.end_if_signalled()


@contextmanager
def signals_to(pause: Pause) -> Iterator[None]:
    """Python gives signals to the main thread alone. Those that are ignored stay so."""
    in_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, pause.on_signal)
        for number in (SIGNALS if in_main else ())
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    except (PausedError, KeyboardInterrupt):
        if pause.signal == signal.SIGTERM:
            raise SystemExit(128 + pause.signal) from None
        raise KeyboardInterrupt from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
