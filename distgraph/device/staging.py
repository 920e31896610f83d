"""Bring a batch to the device while the one before it is computed."""

from collections.abc import Callable
from typing import TypeVar

import torch

from distgraph.nn.operands import Inputs

Batch = TypeVar("Batch")


class Stager:
    """For the threads that prefetch. They wait for the copies, so that the trainer never does."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, prepare: Callable[[], tuple[Batch, Inputs]]) -> tuple[Batch, Inputs]:
        if self._stream is None:
            return prepare()
        with torch.cuda.stream(self._stream):
            batch, inputs = prepare()
            for tensor in inputs.send(self._device):
                # Otherwise its memory could go to the next batch while the trainer still reads it.
                tensor.record_stream(torch.cuda.default_stream(self._device))
        self._stream.synchronize()
        return batch, inputs
