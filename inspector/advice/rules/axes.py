"""What a run of views does to a tensor's axes. Shapes cannot tell, since two may be as long."""

from collections.abc import Iterable

from inspector.advice import facts
from inspector.advice.scene import numel, shape_of
from inspector.graph.model import Node, Shape

_RESTRIDING = ("AsStridedBackward0", "DiagonalBackward0", "UnfoldBackward0")


def keeps_order(start: Node, nodes: Iterable[Node]) -> bool:
    """Whether all elements are in their first order at the end, and wherever an op computes.

    einsum moves axes and moves them back, so one transpose does not settle it.
    """
    shape = shape_of(start)
    order = list(range(len(_long(shape))))
    for node in nodes:
        if node.name in _RESTRIDING or numel(node) != numel(start):
            return False
        if (dims := _permutation(node)) is not None:
            labels = dict(zip(_long(shape), order, strict=True))
            order = [labels[dim] for dim in dims if dim in labels]
        elif node.name not in facts.VIEW_NODES or _sizes(shape) != _sizes(shape_of(node)):
            if order != sorted(order):
                return False
            order = list(range(len(_long(shape_of(node)))))
        shape = shape_of(node)
    return order == sorted(order)


def keeps_rows(parent: Node, node: Node) -> bool:
    """Whether each row of the result is one whole row of the operand, and none is repeated."""
    shape = shape_of(parent)
    if node.name in _RESTRIDING or shape_of(node)[-1:] != shape[-1:] or numel(node) > numel(parent):
        return False
    if node.name in ("SelectBackward0", "UnbindBackward0"):
        return node.values["dim"] not in (-1, len(shape) - 1)
    dims = _permutation(node)
    return dims is None or dims[-1:] == [len(shape) - 1]


def _permutation(node: Node) -> list[int] | None:
    """For each axis of a transpose's result, the axis that it was."""
    dims = list(range(len(shape_of(node))))
    match node.name, node.values:
        case "TBackward0", _:
            return dims[::-1]
        case "TransposeBackward0", {"dim0": int(a), "dim1": int(b)} if dims:
            dims[a], dims[b] = dims[b], dims[a]
            return dims
        case "PermuteBackward0", {"dims": tuple(order)}:
            return [dims[dim] for dim in order if isinstance(dim, int)]
    return None


def _long(shape: Shape) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size != 1]


def _sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
