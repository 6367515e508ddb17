"""Noticing a write that bumps no version counter, such as one through `.data`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.rewrite.layout import Memory, flat

_COLUMNS = 1021
"""A prime, so that moving the rows of a matrix moves its values to other columns."""
_MIXER = 0x2545F4914F6CDD1D
_WORDS = (torch.int64, torch.int32, torch.int16, torch.uint8)

_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace"
    " operation: inspector.slim recomputes a saved tensor from it. Change it after backward,"
    ' or leave out the rules "recompute", "casts" and "attention".'
)

Check = bool | Tensor
"""Whether a storage was unchanged. On a GPU, the answer stays on the device."""

_put_off: ContextVar[list[Check] | None] = ContextVar("put_off", default=None)


class ModifiedError(RuntimeError):
    def __init__(self, message: str = _MODIFIED) -> None:
        super().__init__(message)


class Seal:
    """A checksum of a storage. Neither taking nor checking it waits for a GPU."""

    def __init__(self, memory: Memory) -> None:
        checksum = _checksum(memory)
        self._checksum = int(checksum) if checksum.is_cpu else checksum

    def check(self, memory: Memory) -> Check:
        is_equal = _checksum(memory) == self._checksum
        return bool(is_equal) if is_equal.is_cpu else is_equal


def require(check: Check) -> None:
    if (later := _put_off.get()) is not None:
        later.append(check)
    elif isinstance(check, Tensor):
        internals.assert_on_device(check, _MODIFIED)
    elif not check:
        raise ModifiedError


def is_putting_off() -> bool:
    return _put_off.get() is not None


@contextmanager
def putting_off() -> Iterator[list[Check]]:
    """Collect the checks that the block requires, and fail on none of them."""
    checks: list[Check] = []
    token = _put_off.set(checks)
    try:
        yield checks
    finally:
        _put_off.reset(token)


def _checksum(memory: Memory) -> Tensor:
    words = flat(memory, next(word for word in _WORDS if memory.nbytes() % word.itemsize == 0))
    rows, rest = divmod(len(words), _COLUMNS)
    sums = words[rest:].view(rows, _COLUMNS).sum(0, dtype=words.dtype).long()
    sums[:rest] += words[:rest]
    weights = torch.arange(1, _COLUMNS + 1, device=words.device).mul_(_MIXER)
    weights.bitwise_xor_(weights >> 29).bitwise_or_(1)
    return sums.mul_(weights).sum()
