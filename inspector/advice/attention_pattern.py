"""Finding softmax(q @ k) @ v in a graph, and what a fused kernel would keep in its place."""

from collections.abc import Iterator, Set
from math import prod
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
SCALING = frozenset(f"{op}Backward{number}" for op in ("Mul", "Div") for number in (0, 1))
FILLING = frozenset(("MaskedFillBackward0", "MaskedFillBackward1", "WhereBackward0"))
_BEFORE_SOFTMAX = (
    facts.COPYING_NODES | SCALING | FILLING | {"AddBackward0", "SubBackward0", "TanhBackward0"}
)
DROPPING = facts.BOOL_DROPOUTS | {"MulBackward0"}
_EXPANDING = ("expand", "expand_as", "broadcast_to")
_LONGEST = 16


class Attention(NamedTuple):
    scores: Node
    softmax: Node
    mixing: Node
    before: list[Node]
    """The nodes between the scores and the softmax."""
    after: list[Node]
    matrix: SavedTensor
    expanded: Set[int]
    """The storages that the run expanded, whose own shape may be less than an op was given."""

    @property
    def nodes(self) -> list[Node]:
        return [self.scores, *self.before, self.softmax, *self.after, self.mixing]

    @property
    def has_dropout(self) -> bool:
        return any(node.name in DROPPING for node in self.after)

    @property
    def device(self) -> str:
        return device_type(self.matrix)


def attentions(scene: Scene) -> Iterator[Attention]:
    softmaxes = scene.named(["SoftmaxBackward0", "SafeSoftmaxBackward0"])
    calls = scene.graph.calls if softmaxes else ()
    expanded = {storage for call in calls if call.op in _EXPANDING for storage in call.outputs}
    for softmax in softmaxes:
        matrix = slot(softmax, "result")
        before, after = _back_to_product(scene, softmax), _on_to_product(scene, softmax)
        if matrix and before and after:
            between = before[-2::-1], after[:-1]
            yield Attention(before[-1], softmax, after[-1], *between, matrix, expanded)


def obstacles(scene: Scene, found: Attention) -> list[str]:
    """What stops a fused kernel from taking it, apart from dropout and too few dimensions."""
    rank = len(shape_of(found.softmax))
    left, right = (slot(found.scores, name) for name in _PRODUCTS[found.scores.name])
    width = (left.shape or (0,))[-1] if left else (right.shape or (0, 0))[-2] if right else 0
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
    }
    return [reason for reason, holds in reasons.items() if holds]


def hides_appended_key(scene: Scene, found: Attention) -> bool:
    """Without weights, MultiheadAttention drops the mask for is_causal, which knows no such key."""
    return _is_causal(scene, found) and _appends_keys(scene, found)


def fusing(scene: Scene, advice: Advice, found: Attention, copies_q: bool = False) -> Rewrite:
    """A fused kernel keeps q, k, v, its output, the mask as floats, and one float for each row."""
    nodes, keeps = found.nodes, []
    size = itemsize(dtype_of(found.mixing))
    adds = 4 * numel(found.softmax) // shape_of(found.softmax)[-1]
    for product, side in ((found.scores, 0), (found.scores, 1), (found.mixing, 1)):
        edge, saved = product.inputs[side - 2], slot(product, _PRODUCTS[product.name][side])
        is_copied = copies_q and side == 0
        if edge is not None:
            *preparation, source = _preparation(scene, product, scene.nodes[edge])
            nodes += preparation
            keeps += [] if is_copied else [scene.result(source)]
            size = min(size, itemsize(dtype_of(source)))
        elif is_copied:
            continue
        elif saved and saved.storage:
            keeps.append(saved.storage)
        else:
            adds += result_bytes(found.mixing)
    adds += (copies_q + (not _is_output_kept(scene, found))) * numel(found.mixing) * size
    masks = _masks(scene, found)
    if scene.op(found.softmax) == MULTI_HEAD and (merged := _merged_mask(scene, found, masks)):
        adds += merged * size
    else:
        keeps += [mask for mask in masks if mask.dtype != "bool"]
        adds += sum(numel(mask) * size for mask in masks if mask.dtype == "bool")
    return Rewrite(advice, found.softmax, holds_of(nodes), adds, keeps, found.nodes)


def is_scaling(node: Node) -> bool:
    is_by_constant = sum(edge is not None for edge in node.inputs) == 1
    is_divisor = node.name.startswith("Div") and node.inputs[0] is None
    return (
        node.name in SCALING
        and is_by_constant
        and not is_divisor
        and all(numel(saved) == 1 for saved in held(node))
    )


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
        if user.name not in facts.COPYING_NODES | DROPPING or len(scene.parents(node := user)) > 1:
            break
    return []


def _is_only_returned(scene: Scene, node: Node) -> bool:
    """Whether this is the weights on their way out, perhaps averaged over the heads."""
    while node.name in facts.VIEW_NODES or (node.name == "MeanBackward1" and numel(node) > 1):
        if len(users := scene.users(node)) != 1:
            return not users
        node = users[0]
    return False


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
        if not (is_copy or is_upcast or is_scaling(node)):
            break
        path.append(scene.origin(parents[0].id))
    return path


def _is_output_kept(scene: Scene, found: Attention) -> bool:
    """Whether the next op keeps the output too. It comes in q's layout, which can save a copy."""
    node = found.mixing
    while (user := scene.sole_user(node)) and user.name in facts.COPYING_NODES:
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
        # Masks are told from weights by having no gradient. Their shapes may be those of a base.
        parents = (parent for node in scene.step(found.softmax) for parent in scene.parents(node))
        trained = {scene.result(parent).id for parent in parents if parent.call != call.id}
        given = [storages[storage] for storage in call.inputs[3:] if storage not in trained]
        masks = [mask for mask in given if mask.kind != "parameter"]
        # The hint replaces a mask, unless there is padding to add to it.
        return [] if _is_causal(scene, found) and len(masks) == 1 else masks
    masks = []
    for node in found.before:
        for saved in held(node) if node.name in FILLING else ():
            # The kernel converts only the part of a mask that it is given.
            masks.append(Storage(-1, saved.nbytes, "", "input", saved.shape or (), "bool"))
        if node.name == "AddBackward0" and (call := scene.call(node)) and len(call.inputs) == 2:
            masks.append(storages[call.inputs[node.inputs.index(None)]])
    if found.scores.values.get("beta") and (call := scene.call(found.scores)):
        masks.append(storages[call.inputs[0]])
    return masks


def _is_causal(scene: Scene, found: Attention) -> bool:
    call = scene.call(found.softmax)
    return call is not None and bool(call.options.get("is_causal"))


def _appends_keys(scene: Scene, found: Attention) -> bool:
    """add_bias_kv and add_zero_attn each append a key, and pad a copy of the mask to match."""
    return any(node.name == "CatBackward0" for node in scene.step(found.softmax))


def _merged_mask(scene: Scene, found: Attention, masks: list[Storage]) -> int:
    """The elements of the mask that MultiheadAttention makes, or 0 if it passes one on as it is."""
    *batch, rows, keys = shape_of(found.softmax)
    if len(masks) != 1:
        return numel(found.softmax) if masks else 0  # It adds the two up, for every head.
    (mask,) = masks
    *heads, height, width = (1, 1, *mask.shape)
    if height == 1 or height < rows:
        return prod(batch) * keys  # It marks padding, and is copied for every head.
    if mask.dtype != "bool" and width >= keys and not _appends_keys(scene, found):
        return 0
    return numel(found.softmax) if prod(heads) > 1 or mask.id in found.expanded else rows * keys
