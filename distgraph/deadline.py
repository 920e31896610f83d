"""`train.deadline`: a duration from the start of the command, or a moment."""

import os
import re
import time
from datetime import datetime

from distgraph.errors import InputError

STARTED = "DISTGRAPH_STARTED"
"""Set for a driver that may be restarted, so that a restart does not move its deadline."""
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = r"(\d+(?:\.\d+)?) *([smhd]) *"


def deadline_of(setting: object) -> float | None:
    """In seconds since the epoch."""
    if setting is None:
        return None
    text = str(setting).strip()
    if re.fullmatch(f"(?:{_PART})+", text.lower()):
        seconds = sum(float(n) * UNITS[unit] for n, unit in re.findall(_PART, text.lower()))
        return float(os.environ.get(STARTED, time.time())) + seconds
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if not moment or not moment.tzinfo:
        raise InputError(
            f"Config key train.deadline cannot be {text!r}. Give a duration with its unit, like "
            "90m or 5h30m, or a time with its zone, like 2030-01-31T05:00:00Z."
        )
    return moment.timestamp()
