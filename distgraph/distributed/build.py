"""Ray actors that share the tasks of a build."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import ray

from distgraph.building.settings import GraphSettings
from distgraph.distributed.shards import nodes_with, token_of
from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.store.crew import Executor, Item, Result
from distgraph.store.transfer import storage_errors

RETRIES = 2


@contextmanager
def ray_executor(
    actors: int, *, wait_seconds: float = 120, resource: str | None = None
) -> Iterator[Executor]:
    """For `build_store`, once Ray is connected. Each actor takes one CPU and its own budget.

    Actors start with the first task, so a current store costs nothing. The build goes ahead with
    those that find room, and fails if none does within `wait_seconds`.
    """
    executor = _RayExecutor(actors, wait_seconds, resource)
    try:
        yield executor
    finally:
        executor.stop()


class BuildActor:
    def perform(self, task: Callable[[Item], Result], item: Item) -> Result | Exception:
        """An error is returned, so that it reaches the user as it is, without Ray's wrapping."""
        try:
            return task(item)
        except (InputError, RunError) as error:
            return error
        except storage_errors() as error:
            return OSError(str(error))

    def ready(self) -> None:
        pass


class _RayExecutor:
    in_process = False

    def __init__(self, processes: int, wait_seconds: float, resource: str | None) -> None:
        self.processes, self._wait_seconds, self._resource = processes, wait_seconds, resource
        self._actors: list[Any] = []
        self._starting: dict[Any, Any] = {}
        """Actors by the reply that tells they have started."""
        self._idle: list[Any] = []

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        try:
            outcomes = self._outcomes(ray.put(task), list(items))
        except ray.exceptions.RayError as error:
            self.stop()
            if isinstance(error, ray.exceptions.RayTaskError):
                raise
            raise RunError(
                f"A process of the build was lost repeatedly: {error} "
                "If it ran out of memory, lower graph.memory, which is the budget of each process."
            ) from None
        except BaseException:
            self.stop()  # before the caller removes what the tasks are writing to
            raise
        results = [outcomes[number] for number in sorted(outcomes)]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def stop(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._actors, self._starting, self._idle = [], {}, []

    def _outcomes(self, task: Any, items: list[Item]) -> dict[int, Any]:
        """After an error, running tasks finish and no others start."""
        waiting = deque(enumerate(items))
        running: dict[Any, tuple[int, Any]] = {}
        outcomes = {}
        if waiting and not self._actors:
            self._start()
        while waiting or running:
            while waiting and self._idle:
                (number, item), actor = waiting.popleft(), self._idle.pop()
                running[actor.perform.remote(task, item)] = number, actor
            reply = self._next_reply(running)
            outcome = ray.get(reply)
            if reply in self._starting:
                self._idle.append(self._starting.pop(reply))
                continue
            number, actor = running.pop(reply)
            outcomes[number] = outcome
            self._idle.append(actor)
            if isinstance(outcome, Exception):
                waiting.clear()
        return outcomes

    def _start(self) -> None:
        actor = ray.remote(BuildActor).options(
            num_cpus=1,
            resources=token_of(self._resource),
            max_restarts=RETRIES,
            max_task_retries=RETRIES,
            scheduling_strategy="SPREAD",
        )
        self._actors = [actor.remote() for _ in range(self.processes)]
        self._starting = {actor.ready.remote(): actor for actor in self._actors}

    def _next_reply(self, running: Iterable[Any]) -> Any:
        replies = [*running, *self._starting]
        nobody_started = len(self._starting) == len(self._actors)
        done, _ = ray.wait(replies, timeout=self._wait_seconds if nobody_started else None)
        if not done:
            raise RunError(
                f"The Ray cluster had no free CPU for the build within {self._wait_seconds:g} s. "
                "Add a node, or end other jobs."
            )
        return done[0]


def shared_build(
    graph: GraphSettings, actors: int | None, wait_seconds: float, resource: str | None = None
) -> AbstractContextManager[Executor | None]:
    """By default one actor a machine, if there are several and all can reach tables and store."""
    if actors is None:
        machines = len(nodes_with(resource or "CPU"))
        local = any(Place.at(str(place)).is_local for place in (graph.tables, graph.store))
        actors = 0 if local or machines < 2 else machines
    if not actors:
        return nullcontext()
    return ray_executor(actors, wait_seconds=wait_seconds, resource=resource)
