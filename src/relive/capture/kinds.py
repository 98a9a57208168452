"""The kinds of value that Python code can read, by how their state can be guarded."""

import argparse
import collections
import enum
import types
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.capture import known
from relive.capture.guards import SCALARS

_FIELD = type(collections.namedtuple("Named", "field").field)  # type: ignore[attr-defined]
IMMUTABLE = (
    *SCALARS,
    *(range, slice, types.EllipsisType, types.NotImplementedType, types.UnionType),
    *(types.GenericAlias, enum.Enum, np.dtype, _FIELD),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
)
CONTAINERS = (tuple, list, collections.deque, set, frozenset, dict, types.MappingProxyType)
DATA = (*IMMUTABLE, *CONTAINERS, np.ndarray, Tensor)
_PLAIN_OBJECTS = (types.SimpleNamespace, argparse.Namespace, Space, torch.Generator)


def inspected_classes(kind: type) -> list[type]:
    """Those of its bases whose code is inspected, and not taken on trust."""
    return [base for base in kind.__mro__ if known.is_inspected(base.__module__)]


def is_object(value: Any) -> bool:
    """Whether all its state is in attributes, as in an instance of a class written in Python."""
    if isinstance(value, (nn.Module, torch.autograd.function.FunctionCtx, *_PLAIN_OBJECTS)):
        return True
    if isinstance(value, (Tensor, *IMMUTABLE)) or type(value) in (*CONTAINERS, object):
        return False
    return all(
        base in (object, collections.OrderedDict, *CONTAINERS, *_PLAIN_OBJECTS)
        or (is_python_class(base) and is_admitted_class(base))
        for base in type(value).__mro__
    )


def is_python_class(kind: type) -> bool:
    """An extension's class has methods in C, which could read anything."""
    in_c = (types.WrapperDescriptorType, types.MethodDescriptorType)
    return not any(isinstance(value, in_c) for value in vars(kind).values())


def is_admitted_class(kind: type) -> bool:
    """Whether its code is inspected, or known to be pure."""
    return known.is_inspected(kind.__module__) or known.is_pure(kind)
