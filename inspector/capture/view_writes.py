"""What an in-place op on a view saves, in a torch that hides it behind `CopySlices`.

Before torch 2.14 only a pack hook can see these tensors. A hook turns off torch's check for
overwritten tensors and hides the user's own hooks, so this one makes the check or calls theirs.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals

_TORCH_SHOWS_THEM = hasattr(torch._C._functions.CopySlices, "_wrapped_node")  # type: ignore[attr-defined]


class Kept:
    """The payload of one watched slot. With `unpack` set, `data` is the user's own payload."""

    __slots__ = ("__weakref__", "data", "unpack_hook", "version")

    def __init__(self, data: Any, version: int, unpack_hook: Callable[[Any], Tensor] | None):
        self.data, self.version, self.unpack_hook = data, version, unpack_hook

    def unpack(self) -> Tensor:
        if self.unpack_hook:
            return self.unpack_hook(self.data)
        tensor: Tensor = self.data
        if tensor._version != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an"
                f" inplace operation: [{tensor.type()} {list(tensor.shape)}] is at version"
                f" {tensor._version}; expected version {self.version} instead."
            )
        return tensor


Watched = list[tuple[str, ReferenceType[Kept]]]


def can_watch() -> bool:
    return not _TORCH_SHOWS_THEM and torch.is_grad_enabled() and internals.can_hook_saved_tensors()


def watching(target: Tensor, watched: Watched) -> AbstractContextManager[None]:
    """While `target` is written, add each tensor that autograd saves to `watched`."""
    their_pack, their_unpack = internals.saved_tensor_hooks() or (None, None)

    def pack(tensor: Tensor) -> Kept:
        payload = their_pack(tensor) if their_pack else None
        with internals.unobserved():
            name = "result" if tensor is target_ref() else "operand"
            # An output that held its own node would never be freed.
            kept = Kept(payload if their_pack else tensor.detach(), tensor._version, their_unpack)
        watched.append((name, ref(kept)))
        return kept

    # Each saved slot keeps its hooks, and through them must not keep the target.
    target_ref = ref(target)
    return torch.autograd.graph.saved_tensors_hooks(pack, Kept.unpack)
