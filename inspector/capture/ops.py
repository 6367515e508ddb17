"""What can be told about a torch function from its name, and about a call from its arguments."""

from collections.abc import Iterable
from typing import Any

import msgspec
import torch
from torch import Tensor

from inspector.capture.attributes import plain
from inspector.graph.model import Value

# Most calls in a forward pass are these. They make nothing, so they need no note.
_QUERIES = frozenset(
    """dim size shape ndim dtype device layout numel stride len is_nested is_contiguous is_cuda
    is_sparse is_floating_point is_complex is_leaf requires_grad grad grad_fn _base _version
    data_ptr untyped_storage element_size storage_offset hash repr format _set_grad_enabled
    backward""".split()
)
_WRITING_OPERATORS = frozenset(
    """setitem iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor ilshift
    irshift""".split()
)
_TAKING_VALUES = frozenset("tensor as_tensor asarray new_tensor scalar_tensor".split())
_BACKEND_CHOICES = ("conv", "batch_norm", "attention", "linear", "matmul", "lstm", "gru", "rnn_")
_SETTINGS = frozenset((bool, int, float, str, torch.dtype))
_LONGEST_MIXED_SEQUENCE = 16


class Op(msgspec.Struct, frozen=True):
    name: str
    is_query: bool
    writes: bool
    """It changes its first operand."""
    writes_to_slices: bool
    """It writes to a slice inside, which torch records like any write to a view."""
    picks_backend: bool
    """Backend flags can change what it saves."""


def describe(function: Any) -> Op:
    name = getattr(function, "__name__", type(function).__name__).partition(".")[0]
    is_attribute = name in ("__get__", "__set__")
    is_setter = name == "__set__"
    if is_attribute:
        descriptor = function.__self__
        name = getattr(descriptor, "fget", descriptor).__name__
    elif name.startswith("__"):
        name = name.strip("_")
    return Op(
        name,
        # `Tensor.grad` is a query, and `torch.autograd.grad` is not.
        is_query=name in _QUERIES and (is_attribute or name != "grad"),
        writes=is_setter or name.endswith("_") or name in _WRITING_OPERATORS,
        writes_to_slices=name in ("setitem", "pad"),
        picks_backend=any(part in name for part in _BACKEND_CHOICES),
    )


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in an argument or a result, which may be a sequence of them."""
    if isinstance(value, Tensor):
        return [value]
    if not isinstance(value, (tuple, list)) or not value:
        return []
    if len(value) > _LONGEST_MIXED_SEQUENCE and not isinstance(value[0], Tensor):
        return []
    return tensors_among(value)


def tensors_among(values: Iterable[Any]) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif value is not None:
            tensors += tensors_in(value)
    return tensors


def split_arguments(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Tensor], dict[str, Value]]:
    """A call's tensor operands, and its plain options."""
    tensors: list[Tensor] = []
    options: dict[str, Value] = {}
    for key, value in (*enumerate(args), *kwargs.items()) if kwargs else enumerate(args):
        if isinstance(value, Tensor):
            tensors.append(value)
        elif type(value) is torch.Generator:
            options["generator"] = True
        elif type(value) not in _SETTINGS:
            tensors += tensors_in(value)
        elif op.name not in _TAKING_VALUES:
            options[str(key)] = plain(value)
    return tensors, options


def written_tensors(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that a call is about to change in place."""
    if kwargs.get("out") is not None:
        return tensors_in(kwargs["out"])
    if op.writes or kwargs.get("inplace"):
        return tensors_in(args[0] if args else next(iter(kwargs.values()), None))
    if op.name in ("embedding", "embedding_bag") and kwargs.get("max_norm") is not None:
        return tensors_in(args[1])
    if op.name in ("batch_norm", "instance_norm") and (
        kwargs.get("training") or kwargs.get("use_input_stats")
    ):
        return tensors_in([*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")])
    return []
