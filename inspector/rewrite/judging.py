"""Comparing what two steps computed."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from inspector.graph.findings import Effect
from inspector.rewrite.measuring import Measurement, Named

_FLOATS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
_NOISE_FLOOR = 0.01
"""A gradient that should be zero is all rounding, so it is judged against the largest one."""
_TIMES_NOISE = 4
_TIMES_ROUNDING = 16

Gaps = dict[tuple[str, int], float]
"""The largest difference in each result, by its kind and the id of the first step's tensor."""
_LOSS = ("loss", 0)


class Verdict(NamedTuple):
    effect: Effect
    gradient_difference: float
    lost: list[str]
    """The names of those that had a gradient before, and have none after."""
    gained: list[str]
    changed_state: list[str]
    """The buffers and parameters that are left with other contents."""
    loss_difference: float
    gaps: Gaps


class _Match(NamedTuple):
    """What two steps gave one tensor, or a tensor and its counterpart."""

    name: str
    key: tuple[str, int]
    old: Tensor
    new: Tensor
    is_one_sided: bool = False
    """Only one of the steps updates it."""


def judge(
    before: Measurement,
    after: Measurement,
    noise: Gaps | None = None,
    reruns: Callable[[], tuple[list[Named], list[Named]]] | None = None,
) -> Verdict:
    """`noise` is how far the first step is from itself, run again.

    `reruns` gives the gradients of both steps with other rounding errors. It is called only
    for a small gradient that differs, which may be all rounding or may be small and real.
    """
    epsilon = max(_epsilon(before), _epsilon(after))
    tolerance = math.sqrt(epsilon)
    pairs = list(_pairs(before.gradients, after.gradients))
    lost = [old.name for old, new in pairs if old and _has(old) and not _has(new)]
    gained = [new.name for old, new in pairs if new and _has(new) and not _has(old)]
    loss = _Match("", _LOSS, before.loss, after.loss)
    gradients, state = _gradients(pairs), list(_state(before, after))
    everything = [loss, *gradients, *state]
    gaps = {match.key: _difference(match.old, match.new) for match in everything}

    def exceeds(match: _Match, allowed: float) -> bool:
        return gaps[match.key] > max(allowed, _TIMES_NOISE * (noise or {}).get(match.key, 0))

    def is_far(match: _Match) -> bool:
        may_round = match.old.is_floating_point() and not match.is_one_sided
        return exceeds(match, tolerance * max(_size(match.old), _NOISE_FLOOR) if may_round else 0)

    def are_gradients_far() -> bool:
        sizes = [_size(match.old) for match in gradients]
        largest = max(sizes, default=0.0)
        negligible = min(epsilon, torch.finfo(torch.float32).eps) * largest
        sized = zip(gradients, sizes, strict=True)
        apart = [
            match for match, size in sized if exceeds(match, max(tolerance * size, negligible))
        ]
        if any(exceeds(match, tolerance * _NOISE_FLOOR * largest) for match in apart):
            return True
        if not apart or reruns is None:
            return False
        rounding = _rounding(pairs, *reruns())
        return any(exceeds(match, _TIMES_ROUNDING * rounding[match.key]) for match in apart)

    changed = [match.name for match in state if is_far(match)]
    effect: Effect
    if lost or gained or changed or is_far(loss) or are_gradients_far():
        effect = "changes-training"
    else:
        effect = "identical" if all(_same_bits(m.old, m.new) for m in everything) else "rounding"
    difference = max((gaps[match.key] for match in gradients), default=0.0)
    loss_difference = gaps[_LOSS] if exceeds(loss, 0) else 0.0
    return Verdict(effect, difference, lost, gained, changed, loss_difference, gaps)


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


def _gradients(pairs: Iterable[Pair]) -> list[_Match]:
    return [
        _Match(old.name, ("gradient", id(old.tensor)), old.result, new.result)
        for old, new in pairs
        if old and new and old.result is not None and new.result is not None
    ]


def _rounding(pairs: list[Pair], olds: list[Named], news: list[Named]) -> Gaps:
    """How far rounding alone moves each gradient, in the step where it moves it most."""

    def moved(side: int, again: list[Named]) -> dict[int, float]:
        firsts = [named for pair in pairs if (named := pair[side])]
        return {m.key[1]: _difference(m.old, m.new) for m in _gradients(_pairs(firsts, again))}

    before, after = moved(0, olds), moved(1, news)
    return {
        ("gradient", id(old.tensor)): max(
            before.get(id(old.tensor), 0), after.get(id(new.tensor), 0)
        )
        for old, new in pairs
        if old and new
    }


def _state(before: Measurement, after: Measurement) -> Iterator[_Match]:
    """The buffers, and the parameters that either step updates."""
    parameters = _pairs(before.parameters, after.parameters)
    updated = [pair for pair in parameters if any(map(_is_updated, pair))]
    for old, new in (*_pairs(before.buffers, after.buffers), *updated):
        first = old or new
        assert first
        if (old and new) or _is_updated(first):
            # A step that does not know a tensor leaves it as it was.
            old, new = (each or first._replace(result=None) for each in (old, new))
            is_one_sided = _is_dropped(old, by=new) or _is_dropped(new, by=old)
            key = "state", id(first.tensor)
            yield _Match(first.name, key, _contents(old), _contents(new), is_one_sided)


def _is_dropped(update: Named, by: Named) -> bool:
    return _is_updated(update) and _same_bits(_contents(by), update.tensor.detach().cpu())


def _contents(named: Named) -> Tensor:
    """As the step left it. The tensor itself has been put back since."""
    return named.tensor.detach().cpu() if named.result is None else named.result


def _is_updated(named: Named | None) -> bool:
    if named is None or named.result is None:
        return False
    return not _same_bits(named.result, named.tensor.detach().cpu())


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
