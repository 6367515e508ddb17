"""The rewrites that would suit a storage and all of its readers, smallest first."""

from collections.abc import Hashable, Iterator
from functools import partial
from weakref import ref

import torch

from inspector.rewrite.bits import Interval, Signs, TwoValues
from inspector.rewrite.compact import Narrow, Pieces, Twin
from inspector.rewrite.holding import Holding, Rewrite
from inspector.rewrite.needs import Between, Need, Positions, Sign
from inspector.rewrite.values import Value

_INTEGERS = (torch.int8, torch.int16, torch.int32)
_HALVES = (torch.float16, torch.bfloat16)
_MOST_SHOWN = 0.75
"""Views are compacted if they show no more than this share of their storage."""


def encodings(value: Value, holding: Holding, is_intact: bool) -> list[Rewrite]:
    """The rewrites that need no recipe. Unless it `is_intact`, none rests on how it was made."""
    sized = _sized(value, holding, is_intact)
    return [rewrite for _, rewrite in sorted(sized, key=lambda pair: pair[0])]


def offer_as_twin(value: Value, holding: Holding) -> None:
    """A cast that stays whole, out of the user's reach, can serve later casts of the same."""
    if cast := _as_cast(value):
        source, key = cast
        source.casts[key] = ref(holding)


def _sized(value: Value, holding: Holding, is_intact: bool) -> Iterator[tuple[float, Rewrite]]:
    """Each with its size, as a share of the storage."""
    uses = list(holding.readers.values())
    dtype, *other_dtypes = {use.layout.dtype for use in uses}
    if other_dtypes or holding.nbytes % dtype.itemsize:
        return
    bit = 1 / (8 * dtype.itemsize)
    if dtype is torch.bool:
        yield bit, Rewrite("masks", partial(TwoValues, dtype, None), True)
    elif is_intact and value.two_values and value.two_values[0] is dtype:
        yield bit, Rewrite("masks", partial(TwoValues, *value.two_values), True)
    if is_intact:
        yield from _for_a_cast(value, dtype)
    yield from _for_needs([use.need for use in uses], dtype, bit)
    layouts = list(dict.fromkeys(use.layout.unexpanded() for use in uses))
    if (shown := sum(layout.nbytes for layout in layouts) / holding.nbytes) <= _MOST_SHOWN:
        yield shown, Rewrite("views", partial(Pieces, layouts), False, windows=layouts)


def _for_a_cast(value: Value, dtype: torch.dtype) -> Iterator[tuple[float, Rewrite]]:
    if not value.step or value.step.rule != "casts":
        return
    if cast := _as_cast(value):
        source, key = cast
        first = source.casts[key]() if key in source.casts else None
        if first and first.whole and first.is_unchanged():
            yield 0, Rewrite("casts", partial(Twin, first.whole), True)
    before = value.step.operands[0].layout.dtype
    if before in _HALVES and dtype is value.step.result.dtype is torch.float32:
        yield 0.5, Rewrite("casts", partial(Narrow, dtype, before), True)


def _for_needs(
    needs: list[Need], dtype: torch.dtype, bit: float
) -> Iterator[tuple[float, Rewrite]]:
    need = needs[0]
    is_unanimous = all(type(other) is type(need) and other == need for other in needs)
    if is_unanimous and isinstance(need, Sign):
        yield bit, Rewrite("masks", partial(Signs, dtype, *need), False)
    if is_unanimous and isinstance(need, Between):
        yield 2 * bit, Rewrite("masks", partial(Interval, dtype, *need), False)
    lengths = [need.length for need in needs if isinstance(need, Positions)]
    if len(lengths) == len(needs) and dtype in (torch.int32, torch.int64):
        for smaller in _INTEGERS:
            if smaller.itemsize < dtype.itemsize and max(lengths) <= -torch.iinfo(smaller).min:
                share = smaller.itemsize / dtype.itemsize
                yield share, Rewrite("indices", partial(Narrow, dtype, smaller), False)


def _as_cast(value: Value) -> tuple[Value, Hashable] | None:
    """What it is a cast of, and a key that equal casts share.

    Only a mark shows that nothing wrote to the source between two casts.
    """
    step = value.step
    if step is None or step.rule != "casts" or not (source := step.operands[0]).is_marked:
        return None
    return source.value, (source.layout, step.result)
