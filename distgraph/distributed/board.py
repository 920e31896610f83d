"""Where workers leave news for the driver, and find its one order: to pause."""

from dataclasses import dataclass
from typing import Any

from distgraph.reporting.events import Event
from distgraph.reporting.monitor import Readings


@dataclass(frozen=True)
class Heartbeat:
    state: str
    node: str
    placement: Any
    """The workers' placement group. Removing it ends them, even if they are frozen."""
    measured: Readings

    def readings(self) -> Readings:
        return self.measured


class Board:
    def __init__(self) -> None:
        self._heartbeats: dict[int, Heartbeat] = {}
        self._events: list[Event] = []
        self._pause = False

    def post(self, rank: int, heartbeat: Heartbeat, events: list[Event]) -> bool:
        self._heartbeats[rank] = heartbeat
        self._events += events
        return self._pause

    def collect(self, pause: bool) -> tuple[dict[int, Heartbeat], list[Event]]:
        """What has been posted since the last call."""
        news = self._heartbeats, self._events
        self._heartbeats, self._events, self._pause = {}, [], pause
        return news
