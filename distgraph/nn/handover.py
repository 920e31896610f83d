"""Between tensors and the arrays that kernels take, and from the host to a device."""

import torch

from distgraph.arrays import Array, Floats

CPU = torch.device("cpu")


def for_kernels(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def put(values: Array | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Through pinned memory, since a copy from any other would wait for the device."""
    tensor = values if isinstance(values, torch.Tensor) else torch.from_numpy(values)
    pinned = tensor.pin_memory() if tensor.is_cpu and device.type == "cuda" else tensor
    return pinned.to(device, non_blocking=device.type == "cuda")


def array_of(tensor: torch.Tensor) -> Floats:
    """It shares the memory of a contiguous tensor."""
    return tensor.detach().float().contiguous().numpy()


def kernel_arrays(*tensors: torch.Tensor) -> list[Floats]:
    return list(map(array_of, tensors))


def rows_of(tensor: torch.Tensor) -> Floats:
    """[rows, everything else]."""
    return array_of(tensor).reshape(tensor.shape[0], tensor.shape[1:].numel())


def signed(number: int, bits: int) -> int:
    """The same bits in two's complement, since torch cannot multiply unsigned integers."""
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def shifted(bits: torch.Tensor, places: int) -> torch.Tensor:
    """To the right, as if unsigned."""
    return (bits >> places) & ((1 << 8 * bits.element_size() - places) - 1)
