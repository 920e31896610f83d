"""Checkpoints: safetensors files that become visible through a manifest written last.

Table rows are saved with their node indices, so any number of workers can load them.
"""

import zlib
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import torch

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.output import Output
from distgraph.reporting.events import Noted, Observer, ignore
from distgraph.training.state import Position, State

FORMAT = 1
MANIFEST = "manifest.json"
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


class DamagedError(Exception):
    pass


def committed(output: Place, observe: Observer = ignore) -> list[tuple[Place, Checkpoint]]:
    """The checkpoints that have a manifest, newest first."""
    found = []
    for folder in reversed((output / "checkpoints").children()):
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


def save(state: State, output: Output, identity: Identity) -> None:
    """Collective."""
    group = state.group
    folder = output.place / "checkpoints" / f"{output.attempt:06d}-{state.position.step:012d}"
    parts = []

    def write(file: str, arrays: dict[str, Array], table: str | None = None) -> None:
        content = safetensors.numpy.save(arrays)
        (folder / file).write(content)
        parts.append(Part(file, zlib.crc32(content), table, group.rank))

    if group.rank == 0:
        write(DENSE, {name: tensor.numpy(force=True) for name, tensor in state.dense.items()})
    for name, table in state.tables.items():
        arrays = {"nodes": table.nodes, **state.rows(name)}
        size = max(1, PART_BYTES // (16 * table.weights.shape[1]))
        for start in range(0, len(table.nodes), size):
            piece = {key: array[start : start + size] for key, array in arrays.items()}
            write(f"rows-{group.rank}-{len(parts)}.safetensors", piece, name)
    everyone = [part for written in group.gather(parts) for part in written]
    if group.rank == 0:
        output.check_ownership()
        checkpoint = Checkpoint(FORMAT, identity, group.size, state.position, everyone)
        (folder / MANIFEST).write(msgspec.json.encode(checkpoint))
        kept = [place for place, _ in committed(output.place)[:KEPT]]
        for old in folder.parent.children():
            if old not in kept and old.name < folder.name:
                (old / MANIFEST).remove()
                old.remove()


def resume(state: State, output: Output, observe: Observer) -> None:
    """Load the newest checkpoint that is whole, if there is any. Collective."""
    group = state.group
    found = group.gather(committed(output.place, observe) if group.rank == 0 else [])[0]
    for folder, checkpoint in found:
        try:
            _load(state, folder, checkpoint)
            problem = None
        except (DamagedError, FileNotFoundError) as error:
            problem = str(error)
        problem = next(filter(None, group.gather(problem)), None)
        if not problem:
            state.position = checkpoint.position
            return
        observe(Noted(f"Skipping checkpoint {folder}: {problem}."))
    if found:
        raise InputError(
            f"Every checkpoint in {output.place / 'checkpoints'} is damaged. "
            "Remove that folder to train from the start."
        )


def _load(state: State, folder: Place, checkpoint: Checkpoint) -> None:
    group = state.group
    for part in checkpoint.parts:
        if part.table is not None and checkpoint.workers == group.size and part.rank != group.rank:
            continue
        content = (folder / part.file).read()
        if zlib.crc32(content) != part.crc32:
            raise DamagedError(f"the checksum of {part.file} is wrong")
        arrays = safetensors.numpy.load(content)
        if part.table is None:
            for name, tensor in state.dense.items():
                tensor.copy_(torch.tensor(arrays[name]))
            continue
        mine = np.flatnonzero(arrays["nodes"] % group.size == group.rank)
        for name, rows in state.rows(part.table).items():
            rows[arrays["nodes"][mine] // group.size] = arrays[name][mine]
