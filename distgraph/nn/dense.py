"""torch's linear layer, on the kernels of `affine` where they are quicker."""

import torch
from torch import nn

from distgraph.nn.affine import Term, affine


class Dense(nn.Linear):
    """With a bias."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = affine([Term(input.flatten(0, -2), self.weight.T)], self.bias)
        return rows.unflatten(0, input.shape[:-1])
