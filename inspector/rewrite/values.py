"""What each storage contains, as far as can be known: a new `Value` after every write.

A version counter misses writes through `.data`, raw pointers and collectives. So the storage of an
activation, input or buffer is marked copy-on-write, with no other owner. torch removes that mark,
and copies nothing, the moment that any code asks for a pointer that it could write through. A
parameter is sealed instead.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import TYPE_CHECKING
from weakref import ReferenceType, WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, nn

from inspector.capture import internals
from inspector.capture.tensors import base_of, parts
from inspector.rewrite.blank import Site
from inspector.rewrite.holding import Holding, resting_on
from inspector.rewrite.layout import Memory, flat, in_private
from inspector.rewrite.seal import Seal

if TYPE_CHECKING:
    from inspector.rewrite.steps import Step

_serials = count()
_marking = threading.Lock()
"""Threads may share an input or a buffer, and torch does not lock a storage to mark it."""


class Value:
    """The contents of one storage between two writes. It keeps no large memory alive."""

    def __init__(self, tensor: Tensor, is_exposed: bool) -> None:
        base = base_of(tensor)
        self.serial = next(_serials)
        self.site = Site(tensor.untyped_storage())
        self.version = tensor._version
        self._leaf = ref(base) if is_lasting(base) else None
        self.is_exposed = is_exposed
        """Something that we cannot watch may write to it at any time."""
        self.is_marked = self.is_overwritten = False
        self.savers: dict[int, None] = {}
        """The nodes that read it in backward, oldest first."""
        self.users: dict[int, ReferenceType[Tensor]] = {}
        """The user's tensors on the storage, as far as they were seen."""
        self.step: Step | None = None
        self.seal: Seal | None = None
        """Of a parameter, from when a step first read it."""
        self.casts: dict[Hashable, ReferenceType[Holding]] = {}
        self.two_values: tuple[torch.dtype, Callable[[Tensor], Tensor] | None] | None = None
        """If it was made of zeros and ones: its type, and what scaled them since."""

    def find_leaf(self) -> Tensor | None:
        """The parameter or the like that owns the storage, unless it has changed since."""
        leaf = self._leaf() if self._leaf else None
        if leaf is None or leaf._version != self.version:
            return None
        return leaf if leaf.untyped_storage() is self.site.memory() else None

    def mark(self, tensor: Tensor) -> None:
        with _marking:
            # A mark that is not ours means that the memory really is shared.
            self.is_exposed |= not self.is_marked and internals.is_copy_on_write(tensor)
            if not self.is_exposed:
                try:
                    internals.lazy_clone(flat(tensor.untyped_storage()))
                    self.is_marked = True
                except RuntimeError:  # Pinned memory, or that of a foreign allocator.
                    self.is_exposed = True

    def unmark(self) -> None:
        """Leave the storage as an ordinary one. A write until now still counts."""
        if self.is_marked and (memory := self.site.memory()) is not None:
            self.is_overwritten |= not internals.is_copy_on_write(flat(memory))
            memory.data_ptr()
        self.is_marked = False

    def is_intact(self) -> bool:
        """Whether no write to the storage is known, or could have gone unseen."""
        if self.is_overwritten or self.is_exposed:
            return False
        if self.is_marked and (memory := self.site.memory()) is not None:
            return internals.is_copy_on_write(flat(memory))
        return True

    def is_still(self, tensor: Tensor) -> bool:
        if self.is_marked:
            return internals.is_copy_on_write(tensor)
        return not self.is_overwritten and tensor._version == self.version


class Values:
    """The present value of each storage that has been seen."""

    def __init__(self) -> None:
        self.present: WeakKeyDictionary[Memory, Value] = WeakKeyDictionary()
        self._exposed: WeakSet[Memory] = WeakSet()

    def of(self, tensor: Tensor) -> Value:
        value = self.present.get(tensor.untyped_storage())
        return value if value and value.is_still(tensor) else self.renew(tensor)

    def renew(self, tensor: Tensor) -> Value:
        memory = tensor.untyped_storage()
        self._retire(memory)
        # Memory that cannot be resized is shared with NumPy, a file or another process.
        is_borrowed = not memory.resizable() and not isinstance(base_of(tensor), nn.Parameter)
        value = self.present[memory] = Value(tensor, is_borrowed or memory in self._exposed)
        return value

    def protect(self, tensors: Iterable[Tensor]) -> None:
        """Before a write: get back all that would be recomputed from these."""
        for memory in _memories(tensors):
            for dependent in resting_on(memory):
                with in_private():
                    dependent.restore_early()

    def overwrite(self, tensors: Iterable[Tensor]) -> None:
        for memory in _memories(tensors):
            self._retire(memory)

    def expose(self, tensors: list[Tensor]) -> None:
        self.protect(tensors)
        self.overwrite(tensors)
        self._exposed.update(_memories(tensors))

    def _retire(self, memory: Memory) -> None:
        if value := self.present.pop(memory, None):
            if value.is_marked:
                memory.data_ptr()
            value.is_marked, value.is_overwritten = False, True


def is_lasting(base: Tensor) -> bool:
    """A parameter or the like: it outlives the graph, and its owner may swap its data."""
    return isinstance(base, nn.Parameter) or (base.requires_grad and base.is_leaf)


def _memories(tensors: Iterable[Tensor]) -> list[Memory]:
    found = (memory for tensor in tensors for _, _, memory in parts(tensor))
    return [memory for memory in found if isinstance(memory, Memory)]
