"""Neighbour lists on the device. Samples and walks are those of the CPU's kernels, to the bit."""

import numpy as np
import torch

from distgraph.arrays import Array, Nodes
from distgraph.nn.handover import put, shifted, signed
from distgraph.sampling.keys import GOLDEN, MIXING
from distgraph.sampling.ragged import Ragged


class DeviceLists:
    largest_fanout = 64
    """Each pick of a node is a pass over the batch."""

    def __init__(self, lists: Ragged, device: torch.device) -> None:
        self._offsets = torch.tensor(lists.offsets, device=device)
        # One more entry, for an empty list at the end to point at.
        self._neighbours = torch.tensor(np.append(lists.columns[0], np.int32(-1)), device=device)

    def sample(self, rows: Nodes, nodes: Nodes, fanout: int, key: int) -> Ragged:
        """As `sample_neighbours`."""
        starts, degrees = self._locate(rows)
        streams = _draw(key, self._put(nodes))
        picks = torch.arange(fanout, device=starts.device).repeat(len(rows), 1)
        wanted = picks < degrees[:, None]
        for j in range(fanout):
            top = degrees - fanout + j
            pick = _below(streams, j, top + 1)
            pick = torch.where((picks[:, :j] == pick[:, None]).any(1), top, pick)
            picks[:, j] = torch.where(degrees > fanout, pick, j)
        drawn = self._neighbours[(starts[:, None] + picks)[wanted]]
        offsets = torch.cat([starts.new_zeros(1), degrees.clamp(max=fanout).cumsum(0)])
        return Ragged(offsets.numpy(force=True), (drawn.numpy(force=True),))

    def advance(self, rows: Nodes, keys: Array, counter: int, arrived: Nodes) -> None:
        """One uniform step of each walker."""
        starts, degrees = self._locate(rows.clip(min=0))
        chosen = self._neighbours[starts + _below(self._put(keys), counter, degrees)]
        arrived[:] = np.where(rows < 0, -1, torch.where(degrees > 0, chosen, -1).numpy(force=True))

    def _locate(self, rows: Nodes) -> tuple[torch.Tensor, torch.Tensor]:
        at = self._put(rows)
        # Clamped for a finished walker on a shard that has no rows.
        starts, stops = self._offsets[at], self._offsets[(at + 1).clamp(max=len(self._offsets) - 1)]
        return starts, stops - starts

    def _put(self, values: Array) -> torch.Tensor:
        return put(values.astype(np.int64), self._offsets.device)


def _draw(keys: torch.Tensor | int, counters: torch.Tensor | int) -> torch.Tensor:
    steps = (counters + 1) * signed(int(GOLDEN), 64)
    bits = keys + (signed(steps, 64) if isinstance(steps, int) else steps)
    assert isinstance(bits, torch.Tensor)
    for shift, factor in MIXING:
        bits = (bits ^ shifted(bits, int(shift))) * signed(int(factor), 64)
    return bits


def _below(keys: torch.Tensor, counter: int, bounds: torch.Tensor) -> torch.Tensor:
    return (shifted(_draw(keys, counter), 11).double() * 2.0**-53 * bounds).long()
