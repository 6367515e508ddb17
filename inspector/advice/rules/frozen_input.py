"""Inputs that are kept for the gradient of a weight which is frozen."""

from collections.abc import Iterator
from functools import cache

from inspector.advice import facts
from inspector.advice.rules.shape_only import is_in_reach, keep_shape_code, unread
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Scene, slot

_AFFINE = Advice(
    "frozen-input",
    "Run frozen batch norm as a scale and a shift",
    "In eval mode batch norm is affine, and keeps its input only for the gradient of a weight"
    " that is frozen here.",
    '''
def affine_batch_norm(norm, x):
    """Use in place of norm(x), while `norm` is frozen and in eval mode."""
    gain = (norm.running_var + norm.eps).rsqrt()
    if norm.weight is not None:
        gain = gain * norm.weight
    shift = -norm.running_mean * gain
    if norm.bias is not None:
        shift = shift + norm.bias
    shape = (-1,) + (1,) * (x.dim() - 2)
    return (x * gain.view(shape) + shift.view(shape)).to(x.dtype)
''',
    "rounding",
    slim_rule="frozen-input",
)


def frozen_input(scene: Scene) -> Iterator[Rewrite]:
    for node in scene.named(facts.FOR_WEIGHT):
        if not (releases := unread(node)) or not is_in_reach(scene, node):
            continue
        if node.name in facts.CONVOLUTIONS:
            yield Rewrite(_convolution(node.name), node, releases)
        elif variance := slot(node, "running_var"):
            yield Rewrite(_AFFINE, node, releases, variance.nbytes)


@cache
def _convolution(node_name: str) -> Advice:
    return Advice(
        "frozen-input",
        "Make frozen convolutions input-gradient-only",
        "A convolution keeps its input for the weight's gradient, even when the weight is frozen."
        " The input's own gradient needs only the shape.",
        keep_shape_code(node_name, "conv"),
        "identical",
        slim_rule="frozen-input",
    )
