"""ReLU and its kin keep a whole tensor, and backward asks only which side of the kink it is on."""

from collections.abc import Iterator
from functools import cache

from inspector.advice import facts
from inspector.advice.rules.shape_only import keep_shape_code, unread
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Hold, Scene, numel, slot
from inspector.graph.model import Node, Storage

_SLOTS = {**facts.SIGN_ONLY, "HardtanhBackward0": "self"}
_MASKED = {
    "relu": '''
def relu(x):
    """Use in place of F.relu or nn.ReLU."""
    return torch.where(x <= 0, 0, x)
''',
    "leaky_relu": '''
def leaky_relu(x, negative_slope=0.01):
    """Use in place of F.leaky_relu or nn.LeakyReLU."""
    return torch.where(x > 0, x, x * negative_slope)
''',
    "hardtanh": '''
def hardtanh(x, low=-1.0, high=1.0):
    """Use in place of F.hardtanh, or with 0 and 6 in place of ReLU6."""
    return torch.where((x <= low) | (x >= high), x.detach().clamp(low, high), x)
''',
}


def relu_mask(scene: Scene) -> Iterator[Rewrite]:
    for node in scene.named(_SLOTS):
        op = scene.op(node).replace("relu6", "hardtanh")
        saved = slot(node, _SLOTS[node.name])
        if op in _MASKED and saved and saved.storage:
            sharers = _needless_sharers(scene, node, saved.storage)
            releases: list[Hold] = [(node.id, saved)]
            releases += [hold for sharer in sharers for hold in unread(sharer)]
            advice = _advice(op, sharers[0].name if sharers else None)
            yield Rewrite(advice, node, releases, numel(saved), (), [node, *sharers])


def _needless_sharers(scene: Scene, node: Node, storage: Storage) -> list[Node]:
    """The other holders, if they are of one type and none of them reads the values."""
    others: list[Node] = []
    for other in (scene.nodes[holder] for holder in storage.holders if holder != node.id):
        is_needless = any(
            saved.storage and saved.storage.id == storage.id for _, saved in unread(other)
        )
        if not is_needless or (others and other.name != others[0].name):
            return []
        others.append(other)
    return others


@cache
def _advice(op: str, sharer: str | None) -> Advice:
    why = f"{op} keeps a whole tensor, and backward asks only where it passed its input through."
    if sharer is None:
        return Advice(
            "relu-mask",
            f"Keep a bool mask for {op}",
            f"{why} Change only the places listed: elsewhere another op keeps the same tensor.",
            f"import torch\n\n{_MASKED[op]}",
            "identical",
            slim_rule="masks",
        )
    return Advice(
        "relu-mask",
        f"Keep a bool mask for {op}, and only the shape in {sharer}",
        f"{why} {sharer} keeps the same tensor and never reads it: the changes pay together.",
        f"{keep_shape_code(sharer, 'layer')}\n{_MASKED[op]}",
        "identical",
    )
