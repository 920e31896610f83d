"""A stand-in for a GPU: tensors with real values that refuse to meet the host's, as CUDA's do."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

FAR, aten = torch.device("meta"), torch.ops.aten
CROSSING = {aten._to_copy.default, aten.copy_.default, aten.index.Tensor, aten.index_put_.default}
CROSSING.add(aten.index_put.default)


class Far(torch.Tensor):
    waits = 0
    """How often the host has read from the device."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=FAR)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return _dispatch(operator, arguments, options or {})

    def numpy(self, force=False):
        assert force, "A GPU's tensor has no array."
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()


def _dispatch(operator, arguments, options):
    tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
    any_far, target = any(isinstance(t, Far) for t in tensors), options.get("device")
    if not any_far and target != FAR:
        return operator(*arguments, **options)
    if any_far and operator not in CROSSING:
        assert all(isinstance(t, Far) or not t.dim() for t in tensors), f"{operator} mixes devices"
    held, settings = tree_map_only(Far, lambda t: t.held, (arguments, options))
    result = operator(*held, **(settings | {"device": "cpu"} if target else settings))
    if target not in (None, FAR) or operator is aten._local_scalar_dense.default:
        Far.waits += 1
        return result
    if operator in CROSSING and not isinstance(arguments[0], Far) and not target:
        assert operator is aten.copy_.default, "A host tensor is indexed from the device."
        return result
    return return_and_correct_aliasing(
        operator, arguments, options, tree_map_only(torch.Tensor, Far, result)
    )


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return _dispatch(operator, arguments, options or {})


class _Constructors(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.tensor and (options or {}).get("device") == FAR:
            return Far(torch.tensor(*arguments, **options | {"device": "cpu"}))
        return function(*arguments, **options or {})


@contextmanager
def far_device():
    with _Constructors(), _Operators():
        yield
