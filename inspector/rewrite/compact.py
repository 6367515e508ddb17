"""Storages kept in a narrower type, in part, or as another's twin."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from inspector.capture.view_writes import Kept
from inspector.rewrite.layout import Layout, Memory, flat


class Narrow:
    """Values that a smaller type holds exactly."""

    def __init__(self, dtype: torch.dtype, smaller: torch.dtype, memory: Memory) -> None:
        self._dtype = dtype
        if (dtype, smaller) == (torch.float32, torch.bfloat16):
            # The upper half of each float. A conversion would rewrite the bits of a NaN.
            self._values = flat(memory, smaller)[1::2].clone()
        else:
            self._values = flat(memory, dtype).to(smaller)

    def rebuild(self) -> Tensor:
        return self._values.to(self._dtype)


class Pieces:
    """Only the elements that some windows of one dtype show."""

    def __init__(self, layouts: Sequence[Layout], memory: Memory) -> None:
        self._layouts, self._nbytes = layouts, memory.nbytes()
        size = sum(layout.nbytes for layout in layouts)
        self._bytes = torch.empty(size, dtype=torch.uint8, device=memory.device)
        for window, piece in self._pairs(memory):
            piece.copy_(window)

    def rebuild(self) -> Tensor:
        whole = self._bytes.new_empty(self._nbytes)
        for window, piece in self._pairs(whole.untyped_storage()):
            window.copy_(piece)
        return whole

    def _pairs(self, memory: Memory) -> Iterator[tuple[Tensor, Tensor]]:
        pieces = self._bytes.split([layout.nbytes for layout in self._layouts])
        for layout, piece in zip(self._layouts, pieces, strict=True):
            if layout.nbytes:
                yield layout.over(memory), piece.view(layout.dtype).view(layout.shape)


class Twin:
    """Bytes that the graph already keeps in another storage."""

    def __init__(self, first: Kept, memory: Memory) -> None:
        self._first = first

    def rebuild(self) -> Tensor:
        return self._first.unpack()
