"""A second device for machines that have none: host memory that only pretends to lie elsewhere.

As on a GPU, an operation raises if host and device tensors mix, and so does `numpy()` there.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from relive.capture.structure import find

DEVICE = torch.device("mps")
aten = torch.ops.aten
MAY_MIX = aten.copy_.default, aten._has_compatible_shallow_copy_type.default
INDEXING = aten.index.Tensor, aten.index_put_.default


def on_device(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_device", False)


def placed(tensor, there):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().on_device = there
    return tensor


class Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if func in (Tensor.device.__get__, Tensor.is_cpu.__get__) and on_device(args[0]):
            return DEVICE if func == Tensor.device.__get__ else False
        if name in ("numpy", "__array__") and on_device(args[0]):
            if not kwargs.get("force"):
                raise TypeError("A tensor on the device cannot be read as an array.")
            return placed(args[0].detach().clone(), False).numpy()
        if name in ("pin_memory", "__deepcopy__"):
            return args[0].detach().clone()
        if name == "cpu":
            return placed(args[0].clone(), False) if on_device(args[0]) else args[0]
        if name == "to":
            return self.moved(*args, **kwargs)
        if kwargs.get("device") == DEVICE:
            return placed(func(*args, **kwargs | {"device": "cpu"}).clone(), True)
        return func(*args, **kwargs)

    @staticmethod
    def moved(tensor, *args, copy=False, **kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        there = on_device(tensor) if device is None else device == DEVICE
        if args and isinstance(args[0], Tensor):
            there = on_device(args[0])
        moves = there != on_device(tensor)
        layout = memory_format or torch.preserve_format
        return placed(
            tensor.to(dtype or tensor.dtype, copy=copy or moves, memory_format=layout), there
        )


class Separation(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # A GPU takes host tensors as scalars and as indices, and copies either way.
        given = find((args[0], args[2:]) if func in INDEXING else (args, kwargs), Tensor)
        there = any(map(on_device, given))
        if there and func not in MAY_MIX and any(t.ndim and not on_device(t) for t in given):
            raise RuntimeError(f"{func} got tensors on the host and on the device.")
        result = func(*args, **kwargs or {})
        if there and func not in MAY_MIX:
            self.operations += 1
            for tensor in find(result, Tensor):
                placed(tensor, True)
        return result


@contextmanager
def stand_in_device():
    with Placement(), Separation() as separation:
        yield separation
