"""Checkpoints: safetensors files that become visible through a manifest written last.

Table rows are saved with their node indices, so any number of workers can load them.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy
import torch

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import CHECKPOINTS, MANIFEST, Place
from distgraph.nn.group import Group
from distgraph.output import Output
from distgraph.reporting.events import Noted, Observer, ignore
from distgraph.store.transfer import storage_errors
from distgraph.training.state import Position, State

FORMAT = 1
DENSE = "dense.safetensors"
PART_BYTES = 1 << 25
KEPT = 2

Identity = dict[str, Any]
"""By dotted key, all that must stay the same for a run to be resumed."""


class Part(msgspec.Struct):
    file: str
    crc32: int
    table: str | None = None
    rank: int = 0


class Checkpoint(msgspec.Struct):
    format: int
    identity: Identity
    workers: int
    position: Position
    parts: list[Part]


class File(NamedTuple):
    table: str | None
    content: bytes


def committed(output: Place, observe: Observer = ignore) -> list[tuple[Place, Checkpoint]]:
    """The checkpoints that have a manifest, newest first."""
    found = []
    for folder in reversed((output / CHECKPOINTS).children()):
        try:
            content = (folder / MANIFEST).read()
            if msgspec.json.decode(content)["format"] > FORMAT:
                raise InputError(
                    f"{folder} was written by a newer distgraph. Upgrade to resume it."
                )
            found.append((folder, msgspec.json.decode(content, type=Checkpoint)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            observe(Noted(f"Skipping checkpoint {folder}: its manifest is damaged ({error})."))
    return found


def newest_step(output: Place) -> int:
    return next((checkpoint.position.step for _, checkpoint in committed(output)), 0)


def files_of(state: State) -> Iterator[File]:
    """This worker's share of a checkpoint, a few megabytes at a time."""
    if state.group.rank == 0:
        arrays = {name: tensor.numpy(force=True) for name, tensor in state.dense.items()}
        yield File(None, _encode(arrays))
    for name, table in state.tables.items():
        arrays = {"nodes": table.nodes, **state.rows(name)}
        size = max(1, PART_BYTES // (16 * table.weights.shape[1]))
        for start in range(0, len(table.nodes), size):
            yield File(name, _encode({k: rows[start : start + size] for k, rows in arrays.items()}))


def write(
    files: Iterable[File], position: Position, identity: Identity, output: Output, group: Group
) -> str | None:
    """Commit a checkpoint and prune the old ones, or return why that failed. Collective."""
    folder = output.place / CHECKPOINTS / f"{output.attempt:06d}-{position.step:012d}"
    parts: list[Part] = []

    def write_parts() -> None:
        for table, content in files:
            name = DENSE if table is None else f"rows-{group.rank}-{len(parts)}.safetensors"
            (folder / name).write(content)
            parts.append(Part(name, zlib.crc32(content), table, group.rank))

    def commit(everyone: list[Part]) -> None:
        output.check_ownership()
        checkpoint = Checkpoint(FORMAT, identity, group.size, position, everyone)
        (folder / MANIFEST).write(msgspec.json.encode(checkpoint))

    problem = _first(group.gather(_problem_of(write_parts)))
    everyone = [part for written in group.gather(parts) for part in written]
    if group.rank == 0:
        problem = problem or _problem_of(lambda: commit(everyone))
        _problem_of(lambda: _prune(folder))  # the next checkpoint tries again
    return _first(group.gather(problem))


def _encode(arrays: dict[str, Array]) -> bytes:
    # A gradient that is not finite shows in Adam's moments, wherever it arose.
    if not all(np.isfinite(a).all() for name, a in arrays.items() if name.startswith("adam")):
        raise FloatingPointError("a gradient was not finite, so lower train.learning_rate")
    return safetensors.numpy.save(arrays)


def _prune(newest: Place) -> None:
    """Remove old checkpoints, and those that were never committed."""
    kept = [place.name for place, _ in committed(newest.parent.parent)[:KEPT]]
    for old in newest.parent.children():
        if old.name not in kept and old.name <= newest.name:
            (old / MANIFEST).remove()
            old.remove()


def _problem_of(action: Callable[[], None]) -> str | None:
    """A worker that raised would leave the others waiting for it."""
    expected: tuple[type[Exception], ...] = (*storage_errors(), FloatingPointError)
    try:
        action()
    except expected as error:
        return str(error) or type(error).__name__
    return None


def _first(problems: list[str | None]) -> str | None:
    return next(filter(None, problems), None)


def resume(state: State, output: Output, observe: Observer) -> None:
    """Load the newest checkpoint that is whole, if there is any. Collective."""
    group = state.group
    found = group.gather(committed(output.place, observe) if group.rank == 0 else [])[0]
    for folder, checkpoint in found:
        # Checked whole before any of it is loaded, since there may be none to fall back on.
        problem = _first(group.gather(_damage(folder, checkpoint, group)))
        if not problem:
            _load(state, folder, checkpoint)
            state.position = checkpoint.position
            return
        observe(Noted(f"Skipping checkpoint {folder}: {problem}."))


def _damage(folder: Place, checkpoint: Checkpoint, group: Group) -> str | None:
    for part in checkpoint.parts[group.rank :: group.size]:
        try:
            if zlib.crc32((folder / part.file).read()) != part.crc32:
                return f"the checksum of {part.file} is wrong"
        except FileNotFoundError:
            return f"{part.file} is missing"
    return None


def _load(state: State, folder: Place, checkpoint: Checkpoint) -> None:
    group = state.group
    for part in checkpoint.parts:
        if part.table is not None and checkpoint.workers == group.size and part.rank != group.rank:
            continue
        arrays = safetensors.numpy.load((folder / part.file).read())
        if part.table is None:
            for name, tensor in state.dense.items():
                tensor.copy_(torch.tensor(arrays[name]))
            continue
        mine = np.flatnonzero(arrays["nodes"] % group.size == group.rank)
        for name, rows in state.rows(part.table).items():
            rows[arrays["nodes"][mine] // group.size] = arrays[name][mine]
