"""A matmul that broadcasts an operand copies it for each batch element. einsum does not."""

from collections.abc import Iterator
from functools import cache, partial
from math import prod

from inspector.advice import facts
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Hold, Scene, itemsize, shape_of, slot
from inspector.graph.model import Node, Shape

_BATCH_LETTERS = "abcdefgh"
_FLATTENING = ("ViewBackward0", "UnsafeViewBackward0", "ReshapeAliasBackward0", "CloneBackward0")


def broadcast_copy(scene: Scene) -> Iterator[Rewrite]:
    viewed = cache(partial(_viewed, scene))
    for node in scene.named(["BmmBackward0"]):
        if node.call is not None and scene.op(node) != "matmul":
            continue
        left, right = _operand_shape(scene, node, 0), _operand_shape(scene, node, 1)
        if left is None or right is None or max(len(left), len(right)) > len(_BATCH_LETTERS):
            continue
        rank = max(len(left), len(right))
        shapes = [(1,) * (rank - len(shape)) + shape for shape in (left, right)]
        if shapes[0][:-2] == shapes[1][:-2]:
            continue
        call = scene.call(node)
        if call and any(node.inputs[i] is None and call.inputs[i] in viewed() for i in (0, 1)):
            continue
        releases: list[Hold] = []
        adds, keeps = 0, []
        for side, name in enumerate(("self", "mat2")):
            if (saved := slot(node, name)) and saved.storage:
                releases.append((node.id, saved))
                edge = _operand(scene, node, side)
                if not _is_folded_in_place(shapes[side], shapes[1 - side], side):
                    adds += prod(shapes[side]) * itemsize(saved.dtype)
                elif edge is not None:
                    keeps.append(scene.result(scene.parents(edge)[0]))
                elif call:
                    keeps.append(scene.graph.storages[call.inputs[side]])
        yield Rewrite(_advice(_equation(len(left), len(right))), node, releases, adds, keeps)


def _viewed(scene: Scene) -> set[int]:
    """The storages that an op may have been given in another shape than their own."""
    same_shape = facts.CAST_OPS | {"contiguous", "data", "detach"}
    calls = (call for call in scene.graph.calls if not call.inplace and call.op not in same_shape)
    return {storage for call in calls for storage in call.outputs if storage in call.inputs}


def _operand(scene: Scene, product: Node, side: int) -> Node | None:
    """The expand with which matmul begins for each operand that needs a gradient."""
    edge = product.inputs[side]
    while edge is not None and scene.nodes[edge].name in _FLATTENING:
        edge = scene.nodes[edge].inputs[0]
    return (
        scene.nodes[edge]
        if edge is not None and scene.nodes[edge].name == "ExpandBackward0"
        else None
    )


def _operand_shape(scene: Scene, product: Node, side: int) -> Shape | None:
    if expand := _operand(scene, product, side):
        parent = scene.parents(expand)[0]
        return shape_of(parent) if len(parent.outputs) == 1 and len(shape_of(parent)) > 1 else None
    # With no node, only the storage's shape is known. It counts if nothing has viewed it.
    call, saved = scene.call(product), slot(product, ("self", "mat2")[side])
    if call is None or len(call.inputs) != 2:
        return None
    shape = scene.graph.storages[call.inputs[side]].shape
    if saved and saved.shape:
        return shape if shape[-2:] == saved.shape[-2:] else None
    return shape if len(shape) > 1 and shape[-2 + side] == shape_of(product)[-2 + side] else None


def _is_folded_in_place(shape: Shape, other: Shape, side: int) -> bool:
    """Whether einsum can merge the operand's own batch dims with its rows or columns by a view."""
    roles = ["shared" if size > 1 else "own" for size in other[:-2]]
    roles += ["own", "summed"] if side == 0 else ["summed", "own"]
    order = [role for role, size in zip(roles, shape, strict=True) if size > 1]
    runs = [role for index, role in enumerate(order) if order[index - 1 : index] != [role]]
    return len(runs) == len(set(runs))


def _equation(left_rank: int, right_rank: int) -> str:
    batch = _BATCH_LETTERS[: max(left_rank, right_rank) - 2]
    left, right = (batch[len(batch) + 2 - rank :] for rank in (left_rank, right_rank))
    return f"{left}ik,{right}kj->{batch}ij"


@cache
def _advice(equation: str) -> Advice:
    return Advice(
        "broadcast-copy",
        "Use einsum for the matmul that broadcasts",
        "matmul copies the smaller operand once for each batch element, and BmmBackward0 keeps the"
        " copy. einsum folds the batch into the other operand instead.",
        f'''
import torch


def matmul(a, b):
    """Use in place of a @ b."""
    return torch.einsum("{equation}", a, b).contiguous()
''',
        "rounding",
    )
