"""Hierarchical autoencoders that fuse the views of one node type."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import elu, smooth_l1_loss

from distgraph.models.mv_hetgnn.anchored import Anchored
from distgraph.nn.affine import product
from distgraph.nn.context import Context

SMOOTHING = 0.03
"""Below this, |x| is rounded off to a parabola. At the kink, where the penalty holds most
products, rounding would decide the gradient's sign and runs on different layouts would part."""


class SumOfViews(nn.Module):
    """A fusion whose result has one part from each view. It takes the views' top levels."""

    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.depths = list(depths)

    def forward(self, _context: Context, *tops: torch.Tensor) -> torch.Tensor:
        return self.parts(*tops).sum(0)

    def views(self, *tops: torch.Tensor) -> torch.Tensor:
        return torch.stack([top / depth for top, depth in zip(tops, self.depths, strict=True)])

    def parts(self, *tops: torch.Tensor) -> torch.Tensor:
        """[views, n, width]: what each view adds to the embedding."""
        raise NotImplementedError

    def watched(self, names: Sequence[str], context: Context, *tops: torch.Tensor) -> torch.Tensor:
        """A view's share is the length of its part, over the sum of all parts' lengths."""
        if context.watch:
            lengths = self.parts(*tops).norm(dim=2).T.clamp(min=1e-20)
            context.watch(names, lengths / lengths.sum(1, keepdim=True))
        return self(context, *tops)


class Fusion(SumOfViews):
    """One autoencoder compresses each view; another compresses all their codes."""

    def __init__(self, depths: Sequence[int], width: int, code_width: int) -> None:
        super().__init__(depths)
        views = len(depths)
        self.view_encoders = Anchored(orthogonal(views, width, code_width))
        self.view_decoders = nn.Parameter(self.view_encoders.anchor.mT.contiguous())
        self.encoder = Anchored(orthogonal(1, views * code_width, width))
        self.decoder = nn.Parameter(self.encoder.anchor.mT.contiguous())

    def forward(self, _context: Context, *tops: torch.Tensor) -> torch.Tensor:
        return self._encode(tops)[-1]

    def parts(self, *tops: torch.Tensor) -> torch.Tensor:
        return self._encode(tops)[1] @ self.encoder()[0].unflatten(0, (len(tops), -1))

    def error(self, _context: Context, *tops: torch.Tensor) -> torch.Tensor:
        """[n, 1]: half the mean squared error of the views, plus that of the codes."""
        views, codes, joined, fused = self._encode(tops)
        view_error = (product(codes, self.view_decoders).relu() - views).square().mean((0, 2))
        code_error = (product(fused, self.decoder[0]) - joined).square().mean(1)
        return ((view_error + code_error) / 2)[:, None]

    def overlap(self) -> torch.Tensor:
        """The mean size of the products of different columns, in each level's encoders."""
        return _off_diagonal(self.view_encoders()) + _off_diagonal(self.encoder())

    def _encode(self, tops: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        views = self.views(*tops)
        codes = elu(product(views, self.view_encoders()))
        joined = codes.transpose(0, 1).flatten(1)
        return views, codes, joined, product(joined, self.encoder()[0])


def orthogonal(count: int, rows: int, columns: int) -> torch.Tensor:
    matrices = [nn.init.orthogonal_(torch.empty(rows, columns)) for _ in range(count)]
    return torch.stack(matrices)


def _off_diagonal(encoders: torch.Tensor) -> torch.Tensor:
    products = encoders.mT @ encoders
    return smooth_l1_loss(products, products.diagonal(dim1=1, dim2=2).diag_embed(), beta=SMOOTHING)
