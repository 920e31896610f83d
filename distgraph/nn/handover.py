"""Between tensors and the arrays that kernels take."""

import torch

from distgraph.arrays import Floats


def for_kernels(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def array_of(tensor: torch.Tensor) -> Floats:
    """It shares the memory of a contiguous tensor."""
    return tensor.detach().contiguous().numpy()


def kernel_arrays(*tensors: torch.Tensor) -> list[Floats]:
    return list(map(array_of, tensors))


def rows_of(tensor: torch.Tensor) -> Floats:
    """[rows, everything else]."""
    return array_of(tensor).reshape(tensor.shape[0], tensor.shape[1:].numel())
