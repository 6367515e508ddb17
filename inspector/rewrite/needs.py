"""What a backward node asks of each tensor that it saves."""

import math
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.facts import SlimRule
from inspector.capture.internals import BackwardNode


class Sign(NamedTuple):
    """Only whether each element is above zero."""

    is_nan_above: bool


class Between(NamedTuple):
    """Only whether each element lies between two numbers."""

    low: float
    high: float


class Positions(NamedTuple):
    """Every value, each an index into an axis of at most this length."""

    length: int


Need = Sign | Between | Positions | None
"""None is every value, with nothing known about them."""

# Forward has made or checked these indices, so each is within an axis of the node's input...
_INDEXING_THE_INPUT = frozenset(
    """IndexBackward0 IndexSelectBackward0 KthvalueBackward0 MaxBackward0 MedianBackward1
    MinBackward0 ModeBackward0 NanmedianBackward1 SortBackward0 SortBackward1
    TopkBackward0""".split()
)
# ...or of its output.
_INDEXING_THE_OUTPUT = frozenset(
    """CummaxBackward0 CumminBackward0 IndexAddBackward0 IndexCopyBackward0 IndexFillBackward0
    IndexFillBackward1 IndexPutBackward0 ScatterAddBackward0 ScatterBackward0
    ScatterBackward1""".split()
)
_EXACT_BOUND = 64
"""Whole numbers up to this, and the halves between them, are exact in every float type."""


def unread_slots(node: BackwardNode, rules: frozenset[SlimRule]) -> tuple[str, ...]:
    name = type(node).__name__
    if ("frozen-input" if name in facts.FOR_WEIGHT else "shape-only") not in rules:
        return ()
    has_edges = tuple(edge is not None for edge, _ in node.next_functions)
    return facts.unread_slots(name, has_edges, getattr(node, "_saved_training", None))


def need_of(node: BackwardNode, slot: str, self_shape: tuple[int, ...]) -> Need:
    """`self_shape` is that of the node's saved "self", if it has one."""
    name = type(node).__name__
    if facts.SIGN_ONLY.get(name) == slot:
        return Sign(is_nan_above=name == "ReluBackward0")
    if name == "HardtanhBackward0":
        low, high = node._saved_min_val, node._saved_max_val
        is_exact = all(abs(end) <= _EXACT_BOUND and end == int(end) for end in (low, high))
        return Between(low, high) if is_exact and low < high else None
    if name in facts.MAX_POOLS and slot == "result1" and self_shape:
        return Positions(math.prod(self_shape[-3 if "3D" in name else -2 :]))
    if slot in ("index", "indices") and (axes := _indexed_axes(node, name, self_shape)):
        return Positions(max(axes))
    return None


def _indexed_axes(node: BackwardNode, name: str, self_shape: tuple[int, ...]) -> tuple[int, ...]:
    if name == "EmbeddingBackward0":
        return (node._saved_weight_sym_argsize_0,)
    if name in _INDEXING_THE_INPUT:
        return tuple(node._saved_self_sym_sizes)
    if name in _INDEXING_THE_OUTPUT:
        return tuple(node._input_metadata[0].shape)
    return self_shape if name == "GatherBackward0" else ()
