"""Dropout masks, which hold one bit of information in each float or byte."""

from collections.abc import Iterator

from inspector.advice import facts
from inspector.advice.savings import CHEAP, Advice, Rewrite
from inspector.advice.scene import Scene, device_type, numel, slot

_TO_BYTES = Advice(
    "dropout-mask",
    "Keep dropout masks as bools",
    "This dropout keeps its mask as floats, under MulBackward0. native_dropout draws the same mask"
    " and keeps one byte an element, as dropout on CUDA does.",
    '''
import torch


def dropout(x, p=0.5, training=True):
    """Use in place of F.dropout or nn.Dropout."""
    return torch.native_dropout(x, p, True)[0] if training and p else x
''',
    "rounding",
    slim_rule="masks",
    only_on="cpu",
)
_TO_BITS = Advice(
    "dropout-mask",
    "Pack dropout masks into bits",
    "This dropout keeps a byte for each element of its mask, where a bit would do.",
    '''
import torch
import torch.nn.functional as F


def pack_mask(result):
    """Wrap the call: y = pack_mask(dropout(x))"""
    saved = getattr(result.grad_fn, "_raw_saved_result1", None)
    if saved is None or saved.unpack_hook is not None or "Dropout" not in result.grad_fn.name():
        return result
    shape = result.shape

    def bits(device):
        return 1 << torch.arange(8, dtype=torch.uint8, device=device)

    def pack(mask):
        rows = F.pad(mask.flatten(), (0, -mask.numel() % 8)).view(-1, 8)
        return (rows * bits(mask.device)).sum(1, dtype=torch.uint8)

    def unpack(packed):
        mask = (packed[:, None] & bits(packed.device)).bool()
        return mask.flatten()[: shape.numel()].view(shape)

    saved.register_hooks(pack, unpack)
    return result
''',
    "identical",
    CHEAP,
    slim_rule="masks",
)


def dropout_mask(scene: Scene) -> Iterator[Rewrite]:
    for node in scene.named(["MulBackward0"]):
        mask = slot(node, "other") if scene.op(node) == "dropout" else None
        # Elsewhere a float mask comes from `inplace=True`, and the fused op draws another.
        if mask and device_type(mask) == "cpu":
            yield Rewrite(_TO_BYTES, node, [(node.id, mask)], numel(mask))
    for node in scene.named(facts.BOOL_DROPOUTS):
        if scene.op(node).endswith("dropout") and (mask := slot(node, "result1")):
            yield Rewrite(_TO_BITS, node, [(node.id, mask)], -(-numel(mask) // 8))
