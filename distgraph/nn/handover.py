"""Tensors on the CPU, as Numba kernels take them."""

import torch

from distgraph.arrays import Floats


def kernel_arrays(*tensors: torch.Tensor) -> list[Floats]:
    """They share the memory of tensors that are contiguous already."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
