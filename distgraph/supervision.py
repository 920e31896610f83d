"""Start the driver again when it is killed, as Kubernetes does for a job there."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from distgraph.deadline import STARTED
from distgraph.stopping import SIGNALS


def supervise(arguments: Sequence[str], retries: int) -> int:
    """Run `distgraph ARGUMENTS`, and return its exit status.

    A driver that exits by itself has said why, and is left at that: it may have been taken over.
    """
    command = [sys.executable, "-P", "-m", "distgraph", *arguments]
    environment = {STARTED: str(time.time()), **os.environ}
    driver = subprocess.Popen(command, env=environment)

    def pass_on(number: int, _frame: object) -> None:
        nonlocal retries
        retries = 0
        driver.send_signal(number)

    for number in SIGNALS:
        signal.signal(number, pass_on)
    while (status := driver.wait()) < 0:
        print(f"The driver was ended by {signal.Signals(-status).name}.", file=sys.stderr)
        if not retries:
            return 128 - status
        retries -= 1
        print("Starting it again.", file=sys.stderr)
        driver = subprocess.Popen(command, env=environment)
    return status
