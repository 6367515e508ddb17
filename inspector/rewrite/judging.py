"""Comparing what two steps computed."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from inspector.graph.findings import Effect
from inspector.rewrite.measuring import Measurement, Named

_FLOATS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
_NOISE_FLOOR = 0.01
"""A gradient that should be zero is all rounding, so it is judged against the largest one."""


class Verdict(NamedTuple):
    effect: Effect
    gradient_difference: float
    lost: list[str]
    """The names of those that had a gradient before, and have none after."""
    gained: list[str]
    changed_buffers: list[str]
    loss_difference: float


def judge(before: Measurement, after: Measurement, noise: float = 0.0) -> Verdict:
    """`noise` is the gradient difference between two runs of the same code."""
    tolerance = math.sqrt(max(_epsilon(before), _epsilon(after)))
    gradients = list(_pairs(before.gradients, after.gradients))
    lost = [old.name for old, new in gradients if old and _has(old) and not _has(new)]
    gained = [new.name for old, new in gradients if new and _has(new) and not _has(old)]
    both, buffers = _results(gradients), _results(list(_pairs(before.buffers, after.buffers)))
    floor = _NOISE_FLOOR * max((_size(old) for _, old, _ in both), default=0.0)
    differences = [_difference(old, new) for _, old, new in both]
    is_close = all(
        difference <= max(tolerance * max(_size(old), floor), 4 * noise)
        for difference, (_, old, _) in zip(differences, both, strict=True)
    )

    def is_far(old: Tensor, new: Tensor) -> bool:
        allowed = tolerance * max(_size(old), _NOISE_FLOOR) if old.is_floating_point() else 0
        return not noise and _difference(old, new) > allowed

    changed = [name for name, old, new in buffers if is_far(old, new)]
    everything = [("", before.loss, after.loss), *both, *buffers]
    effect: Effect
    if lost or gained or changed or not is_close or is_far(before.loss, after.loss):
        effect = "changes-training"
    else:
        effect = "identical" if all(_same_bits(a, b) for _, a, b in everything) else "rounding"
    largest = max(differences, default=0.0)
    return Verdict(effect, largest, lost, gained, changed, _difference(before.loss, after.loss))


Pair = tuple[Named | None, Named | None]


def _pairs(before: list[Named], after: list[Named]) -> Iterator[Pair]:
    """The same tensor, or in a copy of the model its namesake, or else its equal under any name."""
    keys: list[Callable[[Named], object]] = [
        lambda each: id(each.tensor),
        lambda each: (each.name, each.tensor.shape),
        lambda each: (each.tensor.shape, _size(each.tensor.detach())),
    ]
    for key in keys:
        waiting: dict[object, list[Named]] = {}
        for new in after:
            waiting.setdefault(key(new), []).append(new)
        unmatched = []
        for old in before:
            if candidates := waiting.get(key(old)):
                yield old, candidates.pop(0)
            else:
                unmatched.append(old)
        before, after = unmatched, [new for candidates in waiting.values() for new in candidates]
    yield from ((old, None) for old in before)
    yield from ((None, new) for new in after)


def _has(named: Named | None) -> bool:
    return named is not None and named.result is not None


def _results(pairs: list[Pair]) -> list[tuple[str, Tensor, Tensor]]:
    return [
        (old.name, old.result, new.result)
        for old, new in pairs
        if old and new and old.result is not None and new.result is not None
    ]


def _same_bits(old: Tensor, new: Tensor) -> bool:
    if old.dtype != new.dtype or old.numel() != new.numel():
        return False
    return torch.equal(*(_flat(each).clone().view(torch.uint8) for each in (old, new)))


def _difference(old: Tensor, new: Tensor) -> float:
    """The largest gap. NaN matches NaN, and is infinitely far from any number."""
    if _same_bits(old, new):
        return 0.0
    if old.numel() != new.numel():
        return math.inf
    old, new = _widened(old), _widened(new)
    agrees = (old == new) | (old.isnan() & new.isnan())
    gaps = (old - new).abs().masked_fill_(agrees, 0)
    return float(gaps.nan_to_num_(math.inf, math.inf).max()) if len(gaps) else 0.0


def _size(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    return float(_widened(tensor).abs().nan_to_num_(0, 0).max()) if tensor.numel() else 0.0


def _flat(tensor: Tensor) -> Tensor:
    return tensor.to_dense().resolve_conj().flatten().contiguous()


def _widened(tensor: Tensor) -> Tensor:
    return _flat(tensor).to(torch.promote_types(tensor.dtype, torch.float32))


def _epsilon(measurement: Measurement) -> float:
    """That of the coarsest type in which the step computes."""
    names = {output.dtype for node in measurement.graph.nodes for output in node.outputs}
    dtypes = [dtype for name, dtype in _FLOATS.items() if name in names]
    return max(torch.finfo(dtype).eps for dtype in (*dtypes, torch.float64))
