"""What backward nodes keep, read without unpacking a hook or rerunning a checkpoint."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import compiled, internals
from inspector.capture.attributes import saved_names
from inspector.capture.internals import BackwardNode
from inspector.capture.ledger import Ledger, Note, Origin
from inspector.capture.search import search
from inspector.capture.tensors import dtype_name, parts
from inspector.capture.view_writes import Kept, Watched
from inspector.graph.model import Shape, State

_SEARCH_LIMIT = 100_000
_VERSIONS = re.compile(r"is at version (\d+); expected version (\d+)")
_KEEP_NOTHING = re.compile(r"torch::autograd::(\w*Error|Identity|NotImplemented|UndefinedGrad\w*)")
_OWN_OUTPUTS = ("result", "output")
_SAVED = Origin.SAVED


Layout = tuple[Shape | None, Shape | None, str | None, int]
"""Shape, strides, dtype and bytes."""


class Held(msgspec.Struct, gc=False):
    """One storage of one slot."""

    name: str
    state: State
    note: Note | None = None
    layout: Layout = (None, None, None, 0)
    producer: Any = None
    """A node until the walk ends, then that node's id."""
    is_leaf: bool = False
    """A tensor that requires grad and has no history."""
    saved_version: int | None = None
    """Set where it is modified."""
    node: int = -1


class SlotReader:
    """Reads the slots of one walk. Each `read_` method adds to the list that it is given."""

    def __init__(self, ledger: Ledger) -> None:
        self.closures: dict[int, list[Held]] = {}
        """What each unpack hook keeps, by the hook's id. All the nodes under it share that."""
        self.hooks: list[tuple[BackwardNode, int]] = []
        """Each hooked slot's node, and the key of its hook in `closures`."""
        self.with_history: list[Held] = []
        """A saved tensor keeps its producer alive, even where no gradient flows into it."""
        self._ledger = ledger

    def read_nodes(self, kind: Any, nodes: list[BackwardNode], lists: list[list[Held]]) -> None:
        """Read nodes that are all of one class."""
        if issubclass(kind, BackwardCFunction):
            for node, held in zip(nodes, lists, strict=True):
                self._read_function(node, held)
        elif kind.__name__ == "AccumulateGrad":
            for node, held in zip(nodes, lists, strict=True):
                self._hold(held, "variable", "held", node.variable)
        elif kind.__name__ == "CppFunction":
            for node, held in zip(nodes, lists, strict=True):
                if not _KEEP_NOTHING.fullmatch(node.name()):
                    held.append(Held("saved", "opaque"))
        else:
            for name in saved_names(kind)[0]:
                self._read_built_in(name, nodes, lists)

    def read_view_write(
        self, node: BackwardNode, watched: Watched | None, held: list[Held]
    ) -> None:
        """Read a `CopySlices`, which hides the node of the op that wrote."""
        if watched is not None:
            for name, reference in watched:
                if kept := reference():
                    self._read_hooked(node, held, name, kept, Kept.unpack)
                else:
                    held.append(Held(name, "freed"))
        elif not hasattr(node, "_wrapped_node"):
            held.append(Held("saved", "opaque"))
        elif inner := node._wrapped_node:
            hooks, histories = len(self.hooks), len(self.with_history)
            self.read_nodes(type(inner), [inner], [held])
            self.hooks[hooks:] = [(node, key) for _, key in self.hooks[hooks:]]
            for each in self.with_history[histories:]:
                each.producer = node if each.producer is inner else each.producer
        else:
            held.append(Held("saved", "freed"))

    def read_object(
        self,
        holder: object,
        held: list[Held],
        name: str,
        state: State = "held",
        named_globals: bool = False,
    ) -> None:
        """Read each tensor that an arbitrary object keeps alive."""
        tensors, _, complete = search(holder, _SEARCH_LIMIT, named_globals)
        is_single = len(tensors) == 1 and name not in ("checkpoint", "hook")
        for index, tensor in enumerate(tensors):
            self._hold(held, name if is_single else f"{name}[{index}]", state, tensor)
        if not complete:
            held.append(Held(name, "opaque"))

    def _read_built_in(self, name: str, nodes: list[BackwardNode], lists: list[list[Held]]) -> None:
        packed, unpacked = f"_raw_saved_{name}", f"_saved_{name}"
        is_output = name.startswith(_OWN_OUTPUTS)
        for node, held in zip(nodes, lists, strict=True):
            try:
                raw = getattr(node, packed)
            except RuntimeError:
                held.append(Held(name, "freed"))
                continue
            if type(raw) is tuple:
                self._read_list(node, held, name, raw, unpacked)
            elif (hook := raw.unpack_hook) is not None:
                self._read_hooked(node, held, name, raw.data, hook)
            else:
                tensor, maker = raw.data, node if is_output else None
                try:
                    # Only its error tells a freed or overwritten slot. With no hook, it is safe.
                    if tensor is None or tensor._version:
                        getattr(node, unpacked)
                except RuntimeError as error:
                    self._hold_checked(held, name, tensor, str(error), maker)
                else:
                    self._hold(held, name, "held", tensor, maker)

    def _read_list(
        self, node: BackwardNode, held: list[Held], name: str, raws: Any, unpacked: str
    ) -> None:
        hooked = any(raw.unpack_hook for raw in raws)
        written = not hooked and any(raw.data is not None and raw.data._version for raw in raws)
        failure = _failure(getattr, node, unpacked) if written else None
        for index, raw in enumerate(raws):
            if raw.unpack_hook is not None:
                self._read_hooked(node, held, f"{name}[{index}]", raw.data, raw.unpack_hook)
            else:
                own_failure = None if raw.data is None else failure
                self._hold_checked(
                    held, f"{name}[{index}]", raw.data, own_failure, _maker(node, name)
                )

    def _read_hooked(
        self, node: BackwardNode, held: list[Held], name: str, payload: Any, hook: Any
    ) -> None:
        if type(payload) is Kept:
            if payload.unpack_hook is None:
                self._hold_checked(
                    held, name, payload.data, _failure(payload.unpack), _maker(node, name)
                )
            else:
                self._read_hooked(node, held, name, payload.data, payload.unpack_hook)
            return
        is_checkpoint = internals.is_checkpoint_hook(hook)
        if (closure := self.closures.get(id(hook))) is None:
            closure = self.closures[id(hook)] = []
            label = "checkpoint" if is_checkpoint else "hook"
            self.read_object(hook, closure, label, named_globals=not is_checkpoint)
        self.hooks.append((node, id(hook)))
        count = len(held)
        if is_checkpoint:
            held.append(Held(name, "recomputed"))
        else:
            self.read_object(payload, held, name, "packed")
        if len(held) == count:
            # A key into something else. If the hook does not lead there, it cannot be seen.
            held.append(Held(name, "packed" if closure or _is_our_own(hook) else "opaque"))

    def _read_function(self, node: BackwardNode, held: list[Held]) -> None:
        try:
            raws = node._raw_saved_tensors
        except RuntimeError:
            held.append(Held("saved_tensors", "freed"))
        else:
            self._read_list(node, held, "saved_tensors", raws, "saved_tensors")
        for attribute, value in vars(node).items():
            self.read_object(value, held, f"ctx.{attribute}")
        if names := compiled.slot_names(node):
            for each in held:
                each.name = names.get(each.name, each.name)

    def _hold_checked(
        self, held: list[Held], name: str, tensor: Tensor | None, failure: str | None, maker: Any
    ) -> None:
        if failure and tensor is None:
            held.append(Held(name, "freed"))
            return
        version = _overwritten_version(tensor, failure) if failure and tensor is not None else None
        self._hold(held, name, "held" if version is None else "modified", tensor, maker, version)

    def _hold(
        self,
        held: list[Held],
        name: str,
        state: State,
        tensor: Tensor | None,
        maker: BackwardNode = None,
        version: int | None = None,
    ) -> None:
        """`maker` is the node whose own output this is: torch saves those without history."""
        if tensor is None:
            held.append(Held(name, "empty"))
            return
        base = tensor._base
        base = tensor if base is None else base
        producer = base.grad_fn or maker
        is_leaf = producer is None and base.requires_grad
        for suffix, part, memory in parts(tensor):
            note = self._ledger.note(part, memory, _SAVED)
            layout = _layout(part.shape, None if part.is_mkldnn else part.stride(), part.dtype)
            each = Held(name + suffix, state, note, layout, producer, is_leaf, version)
            held.append(each)
            if producer is not None:
                self.with_history.append(each)


@lru_cache(4096)
def _layout(shape: torch.Size, strides: Shape | None, dtype: torch.dtype) -> Layout:
    """Shared, since a graph repeats itself."""
    return tuple(shape), strides, dtype_name(dtype), shape.numel() * dtype.itemsize


def _maker(node: BackwardNode, slot: str) -> BackwardNode:
    return node if slot.startswith(_OWN_OUTPUTS) else None


def _is_our_own(hook: object) -> bool:
    """This package's hooks keep nothing out of reach: a payload with no tensor costs nothing."""
    return (getattr(hook, "__module__", None) or "").startswith("inspector.")


def _failure(unpack: Callable[..., Any], *args: Any) -> str | None:
    try:
        unpack(*args)
    except RuntimeError as error:
        return str(error)
    return None


def _overwritten_version(tensor: Tensor, failure: str) -> int | None:
    """The version that was saved. The error for a list of slots does not say which it means."""
    versions = _VERSIONS.search(failure)
    is_about_it = tensor.is_nested or str(list(tensor.shape)) in failure
    if is_about_it and versions and int(versions[1]) == tensor._version:
        return int(versions[2])
    return None
