"""Finding softmax(q @ k) @ v in a graph, and what a fused kernel would keep in its place."""

from collections.abc import Iterator
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.savings import Advice, Rewrite, holds_of
from inspector.advice.scene import (
    Scene,
    device_type,
    dtype_of,
    held,
    itemsize,
    numel,
    result_bytes,
    shape_of,
    slot,
)
from inspector.graph.model import Node, SavedTensor, Storage

MULTI_HEAD = "multi_head_attention_forward"
SDPA = "scaled_dot_product_attention"

# The slots of each product's two matrices, which are also its last two edges.
_PRODUCTS = {
    "BmmBackward0": ("self", "mat2"),
    "MmBackward0": ("self", "mat2"),
    "BaddbmmBackward0": ("batch1", "batch2"),
}
_SCALING = frozenset(f"{op}Backward{number}" for op in ("Mul", "Div") for number in (0, 1))
_MASKING = frozenset(
    ("AddBackward0", "MaskedFillBackward0", "MaskedFillBackward1", "WhereBackward0")
)
_COPYING = facts.VIEW_NODES | {"ToCopyBackward0", "CloneBackward0"}
_BEFORE_SOFTMAX = _COPYING | _SCALING | _MASKING | {"SubBackward0", "TanhBackward0"}
_DROPPING = facts.BOOL_DROPOUTS | {"MulBackward0"}
_LONGEST = 16


class Attention(NamedTuple):
    scores: Node
    softmax: Node
    mixing: Node
    before: list[Node]
    """The nodes between the scores and the softmax."""
    after: list[Node]
    matrix: SavedTensor

    @property
    def nodes(self) -> list[Node]:
        return [self.scores, *self.before, self.softmax, *self.after, self.mixing]

    @property
    def has_dropout(self) -> bool:
        return any(node.name in _DROPPING for node in self.after)

    @property
    def device(self) -> str:
        return device_type(self.matrix)


def attentions(scene: Scene) -> Iterator[Attention]:
    for softmax in scene.named(["SoftmaxBackward0", "SafeSoftmaxBackward0"]):
        matrix = slot(softmax, "result")
        before, after = _back_to_product(scene, softmax), _on_to_product(scene, softmax)
        if matrix and before and after:
            yield Attention(before[-1], softmax, after[-1], before[-2::-1], after[:-1], matrix)


def obstacles(scene: Scene, found: Attention) -> list[str]:
    """What stops a fused kernel from taking it, apart from dropout and too few dimensions."""
    rank = len(shape_of(found.softmax))
    left, right = (slot(found.scores, name) for name in _PRODUCTS[found.scores.name])
    width = (left.shape or (0,))[-1] if left else (right.shape or (0, 0))[-2] if right else 0
    is_inside = scene.op(found.softmax) in (SDPA, MULTI_HEAD)
    flags = ("flash_attention",) if found.device == "cpu" else ("efficient_attention",)
    reasons = {
        "its mask needs a gradient": any(len(scene.parents(node)) > 1 for node in found.before)
        or len(scene.parents(found.scores)) > 2,
        "its inputs have more than four dimensions": rank > 4,
        "its values are not as wide as its keys": width != shape_of(found.mixing)[-1],
        "its keys or values are broadcast": any(
            _is_broadcast(scene, product) for product in (found.scores, found.mixing)
        ),
        "the fused kernels are switched off": any(
            scene.graph.environment.get(flag) is not True for flag in flags
        ),
        f"{found.device} has no fused kernel that trains in {found.matrix.dtype}": not (
            found.device == "cpu" or (found.device == "cuda" and found.matrix.dtype != "float64")
        ),
        "it does more than scale, one mask and softmax": not is_inside
        and not _is_plain(scene, found),
    }
    return [reason for reason, holds in reasons.items() if holds]


def fusing(scene: Scene, advice: Advice, found: Attention) -> Rewrite:
    """A fused kernel keeps q, k, v, its output, the mask as floats, and one float for each row."""
    nodes, keeps = found.nodes, []
    size = itemsize(dtype_of(found.mixing))
    adds = 4 * numel(found.softmax) // shape_of(found.softmax)[-1]
    for product, side in ((found.scores, 0), (found.scores, 1), (found.mixing, 1)):
        edge, saved = product.inputs[side - 2], slot(product, _PRODUCTS[product.name][side])
        if edge is not None:
            *preparation, source = _preparation(scene, product, scene.nodes[edge])
            nodes += preparation
            keeps.append(scene.result(source))
            size = min(size, itemsize(dtype_of(source)))
        elif saved and saved.storage:
            keeps.append(saved.storage)
        else:
            adds += result_bytes(found.mixing)
    if not _is_output_kept(scene, found):
        adds += numel(found.mixing) * size
    masks = _masks(scene, found)
    if len(masks) > 1 and scene.op(found.softmax) == MULTI_HEAD:
        adds += numel(found.softmax) * size  # It adds the two up, for every head.
    else:
        keeps += [mask for mask in masks if mask.dtype != "bool"]
        adds += sum(numel(mask) * size for mask in masks if mask.dtype == "bool")
    return Rewrite(advice, found.softmax, holds_of(nodes), adds, keeps, found.nodes)


def _back_to_product(scene: Scene, node: Node) -> list[Node]:
    path: list[Node] = []
    while len(path) < _LONGEST:
        parents = [p for p in scene.parents(node) if numel(p) == numel(node)]
        if not parents or len(scene.users(node := parents[0])) != 1:
            break
        path.append(node)
        if node.name in _PRODUCTS:
            return path
        if node.name not in _BEFORE_SOFTMAX:
            break
    return []


def _on_to_product(scene: Scene, node: Node) -> list[Node]:
    path: list[Node] = []
    while len(path) < _LONGEST:
        users = [user for user in scene.users(node) if not _is_only_returned(scene, user)]
        if len(users) != 1:
            break
        path.append(user := users[0])
        if user.name in _PRODUCTS:
            return path
        if user.name not in _COPYING | _DROPPING or len(scene.parents(node := user)) > 1:
            break
    return []


def _is_only_returned(scene: Scene, node: Node) -> bool:
    """Whether this is the weights on their way out, perhaps averaged over the heads."""
    while node.name in facts.VIEW_NODES or (node.name == "MeanBackward1" and numel(node) > 1):
        if len(users := scene.users(node)) != 1:
            return not users
        node = users[0]
    return False


def _is_plain(scene: Scene, found: Attention) -> bool:
    rank = len(shape_of(found.softmax))
    masks = sum(node.name in {*_MASKING, "BaddbmmBackward0"} for node in found.nodes)
    return (
        found.softmax.values["dim"] in (-1, rank - 1)
        and masks <= 1
        and all(node.name in _COPYING | _MASKING or _is_scaling(node) for node in found.before)
        and all(scene.op(n).endswith("dropout") for n in found.after if n.name in _DROPPING)
        and found.mixing.inputs[-2] == (found.after or [found.softmax])[-1].id
    )


def _is_scaling(node: Node) -> bool:
    is_by_constant = sum(edge is not None for edge in node.inputs) == 1
    return node.name in _SCALING and is_by_constant and all(numel(s) == 1 for s in held(node))


def _is_broadcast(scene: Scene, product: Node) -> bool:
    for edge in product.inputs[-2:]:
        if edge is not None and (copy := scene.origin(edge)).name == "CloneBackward0":
            expand = scene.parents(copy)[0]
            if expand.name == "ExpandBackward0" and copy.call == product.call:
                sizes = expand.values.get("self_sym_sizes")
                return sizes != shape_of(expand) and len(shape_of(expand)) <= 4
    return False


def _preparation(scene: Scene, product: Node, node: Node) -> list[Node]:
    """From a product's operand back to the tensor that a fused call would be given."""
    path = [scene.origin(node.id)]
    while (node := path[-1]).call == product.call and len(parents := scene.parents(node)) == 1:
        is_copy = node.name == "CloneBackward0" and (
            parents[0].name == "ExpandBackward0" or scene.op(node) == "einsum"
        )
        is_upcast = node.name == "ToCopyBackward0" and result_bytes(node) > result_bytes(parents[0])
        if not (is_copy or is_upcast or _is_scaling(node)):
            break
        path.append(scene.origin(parents[0].id))
    return path


def _is_output_kept(scene: Scene, found: Attention) -> bool:
    """Whether the next op keeps the output too. It comes in q's layout, which can save a copy."""
    node = found.mixing
    while (user := scene.sole_user(node)) and user.name in _COPYING:
        if user.name == "CloneBackward0" and not _has_split_heads(scene, found.scores):
            return False
        node = user
    return scene.result(node).id in scene.holds


def _has_split_heads(scene: Scene, scores: Node) -> bool:
    """Whether q comes from moving the heads out of a tensor that is laid out token by token."""
    edge = scores.inputs[-2]
    for _ in range(_LONGEST):
        if edge is None or not (node := scene.nodes[edge]).inputs or "mm" in node.name.lower():
            break
        if node.name in ("TransposeBackward0", "PermuteBackward0"):
            return True
        edge = node.inputs[0]
    return False


def _masks(scene: Scene, found: Attention) -> list[Storage]:
    storages = scene.graph.storages
    if (call := scene.call(found.softmax)) and call.op in (SDPA, MULTI_HEAD):
        given = [storages[storage] for storage in call.inputs[3:]]
        keys = shape_of(found.softmax)[-1:]
        return [mask for mask in given if mask.kind != "parameter" and mask.shape[-1:] == keys]
    masks = []
    for node in found.before:
        for saved in held(node) if node.name in _MASKING else ():
            # The kernel converts only the part of a mask that it is given.
            masks.append(Storage(-1, saved.nbytes, "", "input", saved.shape or (), "bool"))
        if node.name == "AddBackward0" and (call := scene.call(node)) and len(call.inputs) == 2:
            masks.append(storages[call.inputs[node.inputs.index(None)]])
    return masks
