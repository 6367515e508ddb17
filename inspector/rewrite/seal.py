"""Noticing a write that bumps no version counter, such as one through `.data`."""

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.rewrite.layout import Memory, flat

_COLUMNS = 1021
"""A prime, so that moving the rows of a matrix moves its values to other columns."""
_MIXER = 0x2545F4914F6CDD1D
_WORDS = (torch.int64, torch.int32, torch.int16, torch.uint8)

MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace"
    " operation: inspector.slim recomputes a saved tensor from it. Change it after backward,"
    ' or leave out the rules "recompute", "casts" and "attention".'
)


class Seal:
    """A checksum of a storage. Neither taking nor checking it waits for a GPU."""

    def __init__(self, memory: Memory) -> None:
        checksum = _checksum(memory)
        self._checksum = int(checksum) if checksum.is_cpu else checksum

    def check(self, memory: Memory) -> None:
        internals.assert_on_device(_checksum(memory) == self._checksum, MODIFIED)


def _checksum(memory: Memory) -> Tensor:
    words = flat(memory, next(word for word in _WORDS if memory.nbytes() % word.itemsize == 0))
    rows, rest = divmod(len(words), _COLUMNS)
    sums = words[rest:].view(rows, _COLUMNS).sum(0, dtype=words.dtype).long()
    sums[:rest] += words[:rest]
    weights = torch.arange(1, _COLUMNS + 1, device=words.device).mul_(_MIXER)
    weights.bitwise_xor_(weights >> 29).bitwise_or_(1)
    return sums.mul_(weights).sum()
