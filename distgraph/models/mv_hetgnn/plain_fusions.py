"""The fusions that the paper tries in place of its autoencoders, except attention."""

from collections.abc import Sequence

import torch
from torch.nn.functional import pad

from distgraph.models.mv_hetgnn.anchored import Anchored
from distgraph.models.mv_hetgnn.fusion import SumOfViews, orthogonal
from distgraph.nn.context import Context


class Mean(SumOfViews):
    def parts(self, *tops: torch.Tensor) -> torch.Tensor:
        return self.views(*tops) / len(tops)


class Concatenation(Mean):
    """Filled up with zeros to `width`, since node types may differ in their number of views.

    The parts are the mean's, which are as long in proportion.
    """

    def __init__(self, depths: Sequence[int], width: int) -> None:
        super().__init__(depths)
        self.width = width

    def forward(self, _context: Context, *tops: torch.Tensor) -> torch.Tensor:
        joined = self.views(*tops).transpose(0, 1).flatten(1)
        return pad(joined, (0, self.width - joined.shape[1]))


class Linear(SumOfViews):
    """One matrix on the joined views. It starts and moves as the autoencoders' do."""

    def __init__(self, depths: Sequence[int], width: int) -> None:
        super().__init__(depths)
        self.weight = Anchored(orthogonal(1, len(depths) * width, width).view(-1, width, width))

    def parts(self, *tops: torch.Tensor) -> torch.Tensor:
        return self.views(*tops) @ self.weight()
