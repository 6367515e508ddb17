"""Storages kept as one or two bits an element."""

from collections.abc import Callable

import torch
from torch import Tensor

from inspector.rewrite.layout import Memory, flat

# Eight bools are one int64, and a multiplication moves all of them at once.
_GATHER = 0x0102040810204080
_SPREAD = 0x0101010101010101
_DIAGONAL = 0x8040201008040201 - 2**64


class Bits:
    """Which elements of a flat tensor are not zero."""

    def __init__(self, values: Tensor) -> None:
        self._count = len(values)
        flags = values.new_zeros(-(-self._count // 8) * 8, dtype=torch.bool)
        flags[: self._count] = values
        self._bytes = flags.view(torch.int64).mul_(_GATHER).bitwise_right_shift_(56).to(torch.uint8)

    def unpack(self, dtype: torch.dtype) -> Tensor:
        words = self._bytes.to(torch.int64).mul_(_SPREAD).bitwise_and_(_DIAGONAL)
        return words.view(torch.uint8)[: self._count].clamp_max_(1).to(dtype)


class TwoValues:
    """Bools, or zeros and ones that `scale` then changed in place, such as a dropout mask."""

    def __init__(
        self, dtype: torch.dtype, scale: Callable[[Tensor], Tensor] | None, memory: Memory
    ) -> None:
        self._dtype, self._scale = dtype, scale
        # A byte that no bool ever wrote may be any number, and would spill into its neighbours.
        self._bits = Bits(flat(memory, torch.uint8 if dtype is torch.bool else dtype))

    def rebuild(self) -> Tensor:
        values = self._bits.unpack(self._dtype)
        return self._scale(values) if self._scale else values


class Signs:
    """The side of zero that each element is on. NaN goes where the backward kernel puts it."""

    def __init__(self, dtype: torch.dtype, is_nan_above: bool, memory: Memory) -> None:
        values = flat(memory, dtype)
        self._dtype = dtype
        self._bits = Bits(values.le(0).logical_not_() if is_nan_above else values.gt(0))

    def rebuild(self) -> Tensor:
        return self._bits.unpack(self._dtype)


class Interval:
    """Whether each element is strictly inside an interval, or is NaN.

    NaN stays NaN, since hardtanh's vector and scalar loops treat it differently.
    """

    def __init__(self, dtype: torch.dtype, low: float, high: float, memory: Memory) -> None:
        values = flat(memory, dtype)
        self._dtype, self._low, self._high = dtype, low, high
        self._inside = Bits(values.gt(low).logical_and_(values.lt(high)))
        self._nan = Bits(values.isnan())

    def rebuild(self) -> Tensor:
        values = self._inside.unpack(self._dtype).mul_((self._high - self._low) / 2).add_(self._low)
        return values.masked_fill_(self._nan.unpack(torch.bool), torch.nan)
