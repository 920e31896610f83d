"""Starting values of dense weights."""

import torch
from torch import nn


def glorot(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """A weight whose last two axes are inputs and outputs."""
    return nn.Parameter(torch.randn(shape) * gain * (2 / (shape[-2] + shape[-1])) ** 0.5)
