"""What one backward node keeps, read without unpacking a hook or rerunning a checkpoint."""

import math
import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import compiled, internals
from inspector.capture.internals import BackwardNode
from inspector.capture.search import search
from inspector.capture.tensors import dtype_name
from inspector.capture.view_writes import Kept, Watched
from inspector.graph.model import Output, State, Value

Slot = tuple[str, State, Tensor | None, int | None]
"""A name, a state, the tensor if there is one, and for a modified one the version saved."""

SEARCH_LIMIT = 100_000
_VERSIONS = re.compile(r"is at version (\d+); expected version (\d+)")
_KEEP_NOTHING = re.compile(r"torch::autograd::(\w*Error|Identity|NotImplemented|UndefinedGrad\w*)")


class _Layout(NamedTuple):
    """The attributes that all nodes of one built-in class have."""

    slots: tuple[tuple[str, str], ...]
    value_names: tuple[str, ...]
    get_values: Callable[[Any], Any] | None


@cache
def _layout(kind: type) -> _Layout:
    names = [name.removeprefix("_saved_") for name in dir(kind) if name.startswith("_saved_")]
    slots = tuple((n, f"_raw_saved_{n}") for n in names if hasattr(kind, f"_raw_saved_{n}"))
    values = tuple(name for name in names if not hasattr(kind, f"_raw_saved_{name}"))
    # With the class among them, the values are always a tuple, and a key for the node's kind.
    getter = attrgetter("__class__", *(f"_saved_{name}" for name in values)) if values else None
    return _Layout(slots, values, getter)


class NodeReader:
    """Reads the nodes of one walk, and shares what repeats among them."""

    def __init__(self) -> None:
        self.closures: dict[int, list[Slot]] = {}
        """What each unpack hook keeps, by the hook's id. All the nodes under it share that."""
        self._values: dict[Any, dict[str, Value]] = {}
        self._outputs: dict[Any, Output] = {}
        self._hooks: list[int] = []

    def slots(self, node: BackwardNode, watched: Watched | None) -> tuple[list[Slot], list[int]]:
        """The node's slots, and the keys in `closures` of the hooks that it keeps."""
        slots: list[Slot] = []
        self._hooks = []
        if isinstance(node, BackwardCFunction):
            self._read_function(node, slots)
        elif built_in := _layout(node.__class__).slots:
            for name, attribute in built_in:
                self._read_attribute(node, name, attribute, slots)
        else:
            self._read_special(node, watched, slots)
        return slots, self._hooks

    def values(self, node: BackwardNode) -> dict[str, Value]:
        if isinstance(node, BackwardCFunction):
            fields = vars(node).items()
            return {name: plain(value) for name, value in fields if _is_setting(name, value)}
        _, names, get_values = _layout(node.__class__)
        if get_values is None:
            return _NO_VALUES
        try:
            key = get_values(node)
            values = self._values.get(key)
        except (RuntimeError, TypeError):  # Symbolic sizes, which nested tensors have.
            return _NO_VALUES
        if values is None:
            values = self._values[key] = dict(zip(names, map(plain, key[1:]), strict=True))
        if "ignore_index" in values:
            return {**values, **_ignored_targets(node, values["ignore_index"])}
        return values

    def outputs(self, node: BackwardNode) -> tuple[Output, ...]:
        outputs = []
        for metadata in node._input_metadata:
            try:
                key = (*metadata.shape, metadata.dtype)
            except RuntimeError:  # A nested tensor has no one shape, an unused output no dtype.
                key = (None,)
            output = self._outputs.get(key)
            if output is None:
                *shape, dtype = key
                sizes = tuple(size if type(size) is int else -1 for size in shape)
                output = self._outputs[key] = Output(sizes, dtype_name(dtype) if dtype else "")
            outputs.append(output)
        return tuple(outputs)

    def _read_attribute(self, node: Any, name: str, attribute: str, slots: list[Slot]) -> None:
        try:
            raw = getattr(node, attribute)
        except RuntimeError:
            slots.append((name, "freed", None, None))
            return
        if type(raw) is tuple:
            self._read_list(raw, name, lambda: getattr(node, f"_saved_{name}"), slots)
        elif (hook := raw.unpack_hook) is not None:
            self._read_hooked(name, raw.data, hook, slots)
        elif (tensor := raw.data) is not None and not tensor._version:
            slots.append((name, "held", tensor, None))
        else:
            slots.append(_checked(name, tensor, _failure(getattr, node, f"_saved_{name}")))

    def _read_list(self, raws: Any, name: str, unpack: Callable[[], Any], out: list[Slot]) -> None:
        hooked = any(raw.unpack_hook for raw in raws)
        written = not hooked and any(raw.data is not None and raw.data._version for raw in raws)
        failure = _failure(unpack) if written else None
        for index, raw in enumerate(raws):
            if raw.unpack_hook is not None:
                self._read_hooked(f"{name}[{index}]", raw.data, raw.unpack_hook, out)
            else:
                tensor = raw.data
                out.append(
                    _checked(f"{name}[{index}]", tensor, None if tensor is None else failure)
                )

    def _read_hooked(self, name: str, payload: Any, hook: Any, slots: list[Slot]) -> None:
        if type(payload) is Kept:
            if payload.unpack_hook is None:
                slots.append(_checked(name, payload.data, _failure(payload.unpack)))
            else:
                self._read_hooked(name, payload.data, payload.unpack_hook, slots)
            return
        is_checkpoint = internals.is_checkpoint_hook(hook)
        if id(hook) not in self.closures:
            label = "checkpoint" if is_checkpoint else "hook"
            self.closures[id(hook)] = held_by(hook, label, named_globals=not is_checkpoint)
        self._hooks.append(id(hook))
        if is_checkpoint:
            slots.append((name, "recomputed", None, None))
        elif packed := held_by(payload, name, "packed"):
            slots += packed
        else:
            # A key into something else. If the hook does not lead there, it cannot be seen.
            is_explained = self.closures[id(hook)] or _is_our_own(hook)
            slots.append((name, "packed" if is_explained else "opaque", None, None))

    def _read_function(self, node: Any, slots: list[Slot]) -> None:
        try:
            raws = node._raw_saved_tensors
        except RuntimeError:
            slots.append(("saved_tensors", "freed", None, None))
        else:
            self._read_list(raws, "saved_tensors", lambda: node.saved_tensors, slots)
        for attribute, value in vars(node).items():
            slots += held_by(value, f"ctx.{attribute}")
        if names := compiled.slot_names(node):
            slots[:] = [(names.get(name, name), *rest) for name, *rest in slots]  # type: ignore[misc]

    def _read_special(self, node: Any, watched: Watched | None, slots: list[Slot]) -> None:
        name = type(node).__name__
        if name == "AccumulateGrad":
            slots.append(("variable", "held", node.variable, None))
        elif name == "CopySlices" and watched is not None:
            for slot, reference in watched:
                if kept := reference():
                    self._read_hooked(slot, kept, Kept.unpack, slots)
                else:
                    slots.append((slot, "freed", None, None))
        elif name == "CopySlices" and hasattr(node, "_wrapped_node"):
            inner = node._wrapped_node
            slots += self.slots(inner, None)[0] if inner else [("saved", "freed", None, None)]
        elif name in ("CopySlices", "CppFunction") and not _KEEP_NOTHING.fullmatch(node.name()):
            slots.append(("saved", "opaque", None, None))


_NO_VALUES: dict[str, Value] = {}


def node_name(node: BackwardNode) -> str:
    name = type(node).__name__
    return node.name().rpartition("torch::autograd::")[2] if name == "CppFunction" else name


def wrapped_name(node: BackwardNode) -> str | None:
    inner = getattr(node, "_wrapped_node", None)
    return node_name(inner) if inner else None


def held_by(
    holder: object, name: str, state: State = "held", named_globals: bool = False
) -> list[Slot]:
    """A slot for each tensor that an arbitrary object keeps alive."""
    tensors, _, complete = search(holder, SEARCH_LIMIT, named_globals)
    is_single = len(tensors) == 1 and name not in ("checkpoint", "hook")
    slots: list[Slot] = [
        (name if is_single else f"{name}[{index}]", state, tensor, None)
        for index, tensor in enumerate(tensors)
    ]
    return slots if complete else [*slots, (name, "opaque", None, None)]


def plain(value: Any) -> Value:
    """A size, dim or flag in a form that JSON can hold."""
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if type(value) is int:
        return value - 2**64 if value >= 2**63 else value  # torch shows dim -1 as unsigned.
    if value is None or type(value) in (bool, str):
        return value  # type: ignore[no-any-return]
    if type(value) is float and math.isfinite(value):
        return value
    return dtype_name(value) if isinstance(value, torch.dtype) else str(value)


def _is_our_own(hook: object) -> bool:
    """This package's hooks keep nothing out of reach: a payload with no tensor costs nothing."""
    return (getattr(hook, "__module__", None) or "").startswith("inspector.")


def _is_setting(name: str, value: object) -> bool:
    return not name.startswith("_") and type(value) in (bool, int, float, torch.Size, torch.dtype)


def _failure(unpack: Callable[..., Any], *args: Any) -> str | None:
    """torch tells a freed or overwritten slot only by its error. Safe where there is no hook."""
    try:
        unpack(*args)
    except RuntimeError as error:
        return str(error)
    return None


def _checked(name: str, tensor: Tensor | None, failure: str | None) -> Slot:
    if tensor is None:
        return name, "freed" if failure else "empty", None, None
    versions = _VERSIONS.search(failure) if failure else None
    # The error for a list of slots does not say which one it means.
    is_about_it = failure and (tensor.is_nested or str(list(tensor.shape)) in failure)
    if is_about_it and versions and int(versions[1]) == tensor._version:
        return name, "modified", tensor, int(versions[2])
    return name, "held", tensor, None


def _ignored_targets(node: Any, ignore_index: Any) -> dict[str, Value]:
    """How many of a loss's labels are ignored, where counting them waits for no device."""
    target = node._raw_saved_target.data
    if type(target) is Tensor and target.is_cpu and node._raw_saved_target.unpack_hook is None:
        with internals.undispatched():
            return {"ignored_targets": int(torch.count_nonzero(target == ignore_index))}
    return {}
