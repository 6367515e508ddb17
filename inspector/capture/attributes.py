"""What backward nodes know apart from tensors: their names, saved values and output shapes.

Nodes are read a class at a time, and equal results are shared, since a graph repeats itself.
"""

import math
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import internals
from inspector.capture.internals import BackwardNode
from inspector.capture.tensors import dtype_name
from inspector.graph.model import Output, Value

_NO_VALUES: dict[str, Value] = {}
_SETTINGS = (bool, int, float, torch.Size, torch.dtype)


@cache
def saved_names(kind: type) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What a built-in class of node saves: the names of its tensors, and of its other values."""
    names = [name.removeprefix("_saved_") for name in dir(kind) if name.startswith("_saved_")]
    tensors = tuple(name for name in names if hasattr(kind, f"_raw_saved_{name}"))
    return tensors, tuple(name for name in names if name not in tensors)


def node_name(node: BackwardNode) -> str:
    name = type(node).__name__
    return node.name().rpartition("torch::autograd::")[2] if name == "CppFunction" else name


def values_of(kind: Any, nodes: list[BackwardNode]) -> list[dict[str, Value]]:
    if issubclass(kind, BackwardCFunction):
        return [_settings_on_ctx(node) for node in nodes]
    _, names = saved_names(kind)
    if not names:
        return [_NO_VALUES] * len(nodes)
    # With the class among them, even one value comes as a tuple.
    read = attrgetter("__class__", *[f"_saved_{name}" for name in names])
    distinct: dict[Any, dict[str, Value]] = {}
    column = []
    for node in nodes:
        try:
            values = distinct.get(key := read(node))
        except (RuntimeError, TypeError):  # Symbolic sizes, which nested tensors have.
            values = _NO_VALUES
        if values is None:
            values = distinct[key] = dict(zip(names, map(plain, key[1:]), strict=True))
        column.append(values)
    return list(map(_with_ignored_targets, nodes, column)) if "ignore_index" in names else column


def outputs_of(nodes: list[BackwardNode]) -> list[tuple[Output, ...]]:
    distinct: dict[Any, tuple[Output, ...]] = {}
    column = []
    for node in nodes:
        outputs: tuple[Output, ...] = ()
        for metadata in node._input_metadata:
            try:
                output = distinct.get(key := (metadata.dtype, *metadata.shape))
            except (RuntimeError, TypeError):  # An unused output, or a nested tensor.
                output = (Output((), ""),)
            if output is None:
                sizes = tuple([size if type(size) is int else -1 for size in key[1:]])
                output = distinct[key] = (Output(sizes, dtype_name(key[0])),)
            outputs += output
        column.append(outputs)
    return column


def plain(value: Any) -> Value:
    """A size, dim or flag in a form that JSON can hold."""
    kind = type(value)
    if type(value) is int:
        return value - 2**64 if value >= 2**63 else value  # torch shows dim -1 as unsigned.
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if value is None or kind in (bool, str) or (kind is float and math.isfinite(value)):
        return value  # type: ignore[no-any-return]
    return dtype_name(value) if kind is torch.dtype else str(value)


def _settings_on_ctx(node: BackwardNode) -> dict[str, Value]:
    fields = vars(node).items()
    return {k: plain(v) for k, v in fields if type(v) in _SETTINGS and not k.startswith("_")}


def _with_ignored_targets(node: BackwardNode, values: dict[str, Value]) -> dict[str, Value]:
    """Count a loss's ignored labels, where that waits for no device."""
    slot = getattr(node, "_raw_saved_target", None)
    if not values or slot is None or slot.unpack_hook is not None:
        return values
    if type(slot.data) is not Tensor or not slot.data.is_cpu:
        return values
    ignored: Any = values["ignore_index"]
    with internals.undispatched():
        return {**values, "ignored_targets": int(slot.data.eq(ignored).sum())}
