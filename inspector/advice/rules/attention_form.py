"""Whether hand-written attention is the function that a fused kernel computes."""

import math

from inspector.advice import facts
from inspector.advice.attention_pattern import (
    DROPPING,
    FILLING,
    SCALING,
    Attention,
    is_scaling,
)
from inspector.advice.rules.axes import keeps_order
from inspector.advice.scene import Scene, shape_of
from inspector.graph.model import Node

_DROPOUTS = ("dropout", "native_dropout", "fused_dropout")
_HIGHEST_FILL = -1000
"""Its exponential is zero in every dtype, with room for scores in the hundreds."""


def differences(scene: Scene, found: Attention) -> list[str]:
    reasons = {
        "its axes are not those of softmax(q @ k.mT, -1) @ v": not _is_over_keys(found),
        "it does more than scale, one mask and softmax": not _is_plain(scene, found),
        "its masked scores are not known to be very negative": not (
            fill(scene, found) <= _HIGHEST_FILL
        ),
    }
    return [reason for reason, holds in reasons.items() if holds]


def fill(scene: Scene, found: Attention) -> float:
    """What the softmax gets in place of a masked score. NaN where the capture cannot tell."""
    value = None
    for node in found.before:
        if node.name in FILLING:
            value = _constant(scene, node)
        elif value is not None and node.name in SCALING:
            factor = _constant(scene, node) or math.nan
            value = value * factor if node.name.startswith("Mul") else value / factor
    return -math.inf if value is None else value


def _constant(scene: Scene, node: Node) -> float:
    """The one Python number that the node's call was given."""
    call = scene.call(node)
    given = [value for key, value in call.options.items() if key != "autocast"] if call else []
    match given:
        case [int() | float() | "-inf" as number]:
            return float(number)
    return math.nan


def _is_over_keys(found: Attention) -> bool:
    """Whether the scores go to the softmax and on to the values as one and the same matrix."""
    shape, last = shape_of(found.softmax), (found.after or [found.softmax])[-1]
    return (
        found.softmax.values["dim"] in (-1, len(shape) - 1)
        and found.mixing.inputs[-2] == last.id
        and shape_of(found.scores)[-2:] == shape[-2:] == shape_of(last)[-2:]
        and keeps_order(found.scores, found.nodes[1:-1])
    )


def _is_plain(scene: Scene, found: Attention) -> bool:
    beta = found.scores.values.get("beta", 0)
    mask = found.scores if beta else None
    for node in found.before:
        if is_scaling(node):
            if mask and mask.name not in FILLING:
                return False  # It scales the mask as well.
        elif mask is None and (node.name in FILLING or _is_adding_floats(scene, node)):
            mask = node
        elif node.name not in facts.COPYING_NODES:
            return False
    return (
        beta in (0, 1)
        and found.mixing.name != "BaddbmmBackward0"
        and all(scene.op(node) in _DROPOUTS for node in found.after if node.name in DROPPING)
    )


def _is_adding_floats(scene: Scene, node: Node) -> bool:
    """A fused kernel would read a bool operand as a mask, not as zeros and ones."""
    call = scene.call(node)
    dtypes = [scene.graph.storages[storage].dtype for storage in call.inputs] if call else []
    is_sum = node.name == "AddBackward0" and node.values["alpha"] == 1
    return is_sum and all("float" in dtype for dtype in dtypes)
