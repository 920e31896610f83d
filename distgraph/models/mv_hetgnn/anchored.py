"""Weights that stay near a good starting point unless the data insists."""

import torch
from torch import nn

PACE = 0.2


class Anchored(nn.Module):
    """anchor + PACE * offset. Under Adam it moves at a fraction of the learning rate, and weight
    decay pulls it back to the anchor. Decay towards zero would shrink a chain of such matrices
    until no signal crosses it."""

    anchor: torch.Tensor

    def __init__(self, anchor: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("anchor", anchor)
        self.offset = nn.Parameter(torch.zeros_like(anchor))

    def forward(self) -> torch.Tensor:
        return torch.add(self.anchor, self.offset, alpha=PACE)
