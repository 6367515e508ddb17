"""Slots whose values backward never reads. They keep a layout, and no memory."""

from typing import NamedTuple
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.rewrite.holding import Holding
from inspector.rewrite.layout import Layout, Memory, in_private

IGNORING_STRIDES = frozenset(("GatherBackward0", "NllLossBackward0"))
"""Most nodes give their gradient the strides of the unread tensor. These do not."""


class Site:
    """Where the bytes of one storage are to be found, if anywhere. It keeps nothing alive."""

    __slots__ = ("device", "holding", "memory", "nbytes")

    def __init__(self, memory: Memory) -> None:
        self.memory, self.nbytes, self.device = ref(memory), memory.nbytes(), memory.device
        self.holding: ReferenceType[Holding] | None = None

    def find_holding(self) -> Holding | None:
        return self.holding() if self.holding else None

    def stand_in(self) -> Memory:
        """Memory of the right size. Sharing it keeps backward within what plain autograd holds."""
        memory = self.memory()
        if memory is not None and memory.nbytes() == self.nbytes:
            return memory
        if (holding := self.find_holding()) and holding.whole is None:
            return holding.rebuilt()
        memory = torch.zeros(self.nbytes, dtype=torch.uint8, device=self.device).untyped_storage()
        self.memory = ref(memory)
        return memory


class Blank(NamedTuple):
    site: Site
    layout: Layout
    ignores_strides: bool

    @internals.never_compiled
    def unpack(self) -> Tensor:
        with in_private():
            if self.ignores_strides:
                zero = torch.zeros((), dtype=self.layout.dtype, device=self.site.device)
                return zero.expand(self.layout.shape)
            return self.layout.over(self.site.stand_in())
