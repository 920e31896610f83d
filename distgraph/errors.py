"""Errors that the command line shows as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's tables, config or arguments are wrong. The message gives cause and remedy."""


class RunError(RuntimeError):
    """A run on valid input could not finish."""


class LostError(RunError):
    """A process failed or was lost, and starting it again may help."""


class WithheldError(RunError):
    """The run finished, and its results did not pass the quality gate."""


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence that points from a name that does not exist to those that do."""
    names = sorted(known)
    close = difflib.get_close_matches(given.lower(), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
