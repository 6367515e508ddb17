"""The leaves that a forward pass reads. A reentrant checkpoint hides its own from the graph."""

from typing import Any
from weakref import WeakValueDictionary

from torch import Tensor

from inspector.capture.internals import unobserved
from inspector.capture.ops import tensors_among
from inspector.capture.patches import QuietMode
from inspector.capture.tensors import base_of


class LeavesRead(QuietMode):
    def __init__(self) -> None:
        self.by_id: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with unobserved():
            for tensor in map(base_of, tensors_among((*args, *kwargs.values()))):
                if is_trainable(tensor):
                    self.by_id[id(tensor)] = tensor
        return func(*args, **kwargs)


def is_trainable(tensor: Tensor) -> bool:
    return tensor.requires_grad and tensor.is_leaf
