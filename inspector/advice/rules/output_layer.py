"""Finding the layer that makes a loss's logits, where any few rows could go through it alone."""

from math import prod
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.rules.axes import keeps_rows
from inspector.advice.scene import LEAF, Scene, itemsize, numel, shape_of
from inspector.graph.model import Node, Storage

_PRODUCTS = ("MmBackward0", "AddmmBackward0")
_LONGEST = 16


class OutputLayer(NamedTuple):
    product: Node
    path: list[Node]
    """The nodes between the product and the softmax."""
    adjustments: list[Node]
    """One node for each call on that path that changes values: a temperature, a soft cap."""


def output_layer(scene: Scene, softmax: Node) -> OutputLayer | None:
    path, node = [], softmax
    for _ in range(_LONGEST):
        parent = max(scene.parents(node), key=numel, default=None)
        if parent is None or len(scene.users(parent)) > 1 or not keeps_rows(parent, node):
            return None
        if (node := parent).name in _PRODUCTS:
            break
        path.append(node)
    if node.name not in _PRODUCTS or not _is_layer(scene, node):
        return None
    # linear adds its bias with a node of its own, if its input is not contiguous.
    outside = (n for n in reversed(path) if n.call is None or n.call != node.call)
    adjustments = list({n.call: n for n in outside if n.name not in facts.COPYING_NODES}.values())
    if all(_treats_rows_alike(scene, adjustment, node) for adjustment in adjustments):
        return OutputLayer(node, path, adjustments)
    return None


def _is_layer(scene: Scene, product: Node) -> bool:
    """Whether it multiplies by a weight. A contrastive loss multiplies by the batch itself."""
    rows, weight = (_source(scene, edge) for edge in product.inputs[-2:])
    if weight is not None and (weight.name != LEAF or weight is rows):
        return False
    call = scene.call(product)
    if call is None or call.op != "addmm":
        return True
    return _is_shared(scene.graph.storages[call.inputs[0]], product)


def _source(scene: Scene, edge: int | None) -> Node | None:
    while edge is not None and scene.nodes[edge].name in facts.COPYING_NODES:
        edge = scene.nodes[edge].inputs[0]
    return None if edge is None else scene.nodes[edge]


def _treats_rows_alike(scene: Scene, node: Node, product: Node) -> bool:
    call = scene.call(node)
    # A CopySlices writes to a view, which may be some of the rows.
    if call is None or node.name == "CopySlices" or scene.op(node) not in facts.POINTWISE_OPS:
        return False
    storages = (scene.graph.storages[storage] for storage in call.inputs)
    shared = [storage for storage in storages if _is_shared(storage, node)]
    return len(shared) == len(call.inputs) - 1 and not _comes_from(scene, shared, product)


def _is_shared(operand: Storage, node: Node) -> bool:
    """Whether it is one number, or one for each class and too many or few to be for the rows."""
    *rows, classes = shape_of(node)
    count = operand.nbytes // itemsize(operand.dtype)
    return count == 1 or (count == classes and classes not in (*rows, prod(rows)))


def _comes_from(scene: Scene, operands: list[Storage], product: Node) -> bool:
    """Whether one is a statistic of the logits, which a part of the rows would not give."""
    pending, seen = [operand.call for operand in operands], set()
    while pending:
        call = pending.pop()
        if call is not None and call >= (product.call or 0) and call not in seen:
            seen.add(call)
            pending += [scene.graph.storages[s].call for s in scene.graph.calls[call].inputs]
    return product.call in seen
