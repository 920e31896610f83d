"""Runs a build's tasks, here or on other machines, and collects what they write."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from distgraph.store.manifest import FileInfo
from distgraph.store.scratch import Scratch
from distgraph.store.transfer import deliver, describe_file, local_place
from distgraph.store.versions import Draft
from distgraph.threads import limit_libraries

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    @property
    def in_process(self) -> bool:
        """Otherwise tasks are pickled, and share nothing but the tables' and the store's URLs."""

    @property
    def processes(self) -> int:
        """The most tasks that run at once."""

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """The results in order, or the first item's error. A task may be run more than once."""


class InProcess:
    in_process = True
    processes = 1

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [task(item) for item in items]


@dataclass(frozen=True)
class Desk:
    """What one task works with."""

    output: Path
    """Files written here join the build, under their relative names, when the task ends."""
    private: Path
    """Local, and removed when the task ends."""
    scratch: Scratch
    """For what later tasks read."""
    notes: list[str] = field(default_factory=list)

    @property
    def private_scratch(self) -> Scratch:
        return Scratch(local_place(self.private), self.scratch.memory)


@dataclass(frozen=True)
class Crew:
    executor: Executor
    draft: Draft
    scratch: Scratch
    notes: list[str] = field(default_factory=list)
    files: dict[str, FileInfo] = field(default_factory=dict)

    def part(self, name: str) -> "Crew":
        """The same crew, with scratch space that can be discarded on its own."""
        return replace(self, scratch=self.scratch.part(name))

    def map(self, task: Callable[[Desk, Item], Result], items: Iterable[Item]) -> list[Result]:
        outcomes = self.executor.map(partial(_perform, self.draft, self.scratch, task), items)
        for _, files, notes in outcomes:
            self.files.update(files)
            self.notes.extend(notes)
        return [result for result, _, _ in outcomes]

    def run(self, task: Callable[[Desk], Result]) -> Result:
        return self.map(lambda desk, _: task(desk), [None])[0]


@contextlib.contextmanager
def crew_for(draft: Draft, executor: Executor, memory: int) -> Iterator[Crew]:
    if executor.in_process and not draft.store.is_local:  # nobody else needs its scratch
        with draft.local_folder() as folder:
            yield Crew(executor, draft, Scratch(local_place(folder), memory))
    else:
        yield Crew(executor, draft, Scratch(draft.scratch, memory))


def _perform(
    draft: Draft, scratch: Scratch, task: Callable[[Desk, Item], Result], item: Item
) -> tuple[Result, dict[str, FileInfo], list[str]]:
    limit_libraries()
    with draft.local_folder() as folder:
        desk = Desk(folder / "output", folder / "private", scratch)
        desk.private.mkdir()
        result = task(desk, item)
        paths = [path for path in desk.output.rglob("*") if path.is_file()]
        return result, dict(_publish(path, desk.output, draft) for path in paths), desk.notes


def _publish(path: Path, root: Path, draft: Draft) -> tuple[str, FileInfo]:
    name, info = path.relative_to(root).as_posix(), describe_file(path)
    if draft.place.is_local:
        with path.open("rb") as file:
            os.fsync(file.fileno())
    deliver(path, draft.place / name)
    return name, info
