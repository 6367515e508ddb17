"""Tensors as windows on a storage.

slim rewrites whole storages. Putting each window back at its old offset and strides gives backward
the same kernels, and so the same bits.
"""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from inspector.capture import internals

Memory = torch.UntypedStorage

SMALLEST = 1024
"""Below this many bytes, the notes on a storage would weigh as much as the storage."""

# Any other key marks a tensor that is more than its bytes: sparse, conjugated, wrapped and so on.
_ORDINARY_KEYS = re.compile(r"\w+\((CPU|CUDA), ADInplaceOrView, Autograd\1, Autocast\1\)")
_is_ordinary: dict[int, bool] = {}


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    def over(self, memory: Memory) -> Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=memory.device)
        return tensor.set_(memory, self.offset, self.shape, self.strides)

    def unexpanded(self) -> "Layout":
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(size if step else min(size, 1) for size, step in pairs))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> int:
        """Bytes from the start of the first element to the end of the last."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize if all(self.shape) else 0


def flat(memory: Memory, dtype: torch.dtype = torch.uint8) -> Tensor:
    return Layout(dtype, (memory.nbytes() // dtype.itemsize,), (1,), 0).over(memory)


def is_plain(tensor: Tensor) -> bool:
    """Whether a layout and a storage say all there is to say about it."""
    if type(tensor) is not Tensor and type(tensor) is not nn.Parameter:
        return False
    keys = internals.dispatch_keys(tensor)
    if (number := keys.raw_repr()) not in _is_ordinary:
        _is_ordinary[number] = bool(_ORDINARY_KEYS.fullmatch(str(keys)))
    return _is_ordinary[number]


def is_large(tensor: Tensor) -> bool:
    return is_plain(tensor) and tensor.untyped_storage().nbytes() >= SMALLEST


def is_on_default_stream(device: torch.device) -> bool:
    """Work on any other stream would race with the kernels that fill a storage."""
    if device.type != "cuda":
        return True
    return torch.cuda.current_stream(device) == torch.cuda.default_stream(device)


@contextmanager
def in_private() -> Iterator[None]:
    """Ops run as written, and no mode, transform or autocast of the user's sees them."""
    with ExitStack() as stack:
        stack.enter_context(internals.unobserved())
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(internals.undispatched())
        stack.enter_context(internals.untransformed())
        stack.enter_context(internals.uncast())
        yield
