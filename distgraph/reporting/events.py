"""What a run tells whoever watches it. Events can travel between processes."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Began:
    activity: str


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Stepped:
    epoch: int
    epochs: int
    step: int
    steps: int


@dataclass(frozen=True)
class EpochEnded:
    epoch: int
    loss: float
    valid: dict[str, float]


Event = Began | Noted | Stepped | EpochEnded
Observer = Callable[[Event], None]


def ignore(_event: Event) -> None:
    """The observer of a run that nobody watches."""


def stages_to(observe: Observer) -> Callable[[str], None]:
    """For a build, which reports the names of its stages."""
    return lambda stage: observe(Began(stage.capitalize()))
