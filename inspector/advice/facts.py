"""What is known about torch's ops, written once for the rules, `slim` and the audit.

Nodes go by their class name ("GatherBackward0"), slots by torch's own name for them ("self"), and
ops by the name that the user calls, without the underscore of an in-place form ("gelu").
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

SlimRule = Literal[
    "shape-only", "frozen-input", "masks", "indices", "views", "casts", "recompute", "attention"
]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _nodes(text: str) -> frozenset[str]:
    return frozenset(f"{name}Backward0" for name in text.split())


MAX_POOLS = _nodes(
    """MaxPool2DWithIndices MaxPool3DWithIndices AdaptiveMaxPool2D AdaptiveMaxPool3D
    FractionalMaxPool2D FractionalMaxPool3D"""
)
"""Each keeps, as "result1", an int64 position within one plane of "self" for every output."""

_READING_ONLY_THE_SHAPE_OF_SELF = MAX_POOLS | _nodes(
    """Gather Take MaskedSelect Cummax Cummin FftR2C NllLoss NllLoss2D CholeskySolve TriangularSolve
    AvgPool2D AvgPool3D AdaptiveAvgPool2D AdaptiveAvgPool3D ReflectionPad1D ReflectionPad2D
    ReflectionPad3D ReplicationPad1D ReplicationPad2D ReplicationPad3D"""
)

SHAPE_ONLY: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(sorted(_READING_ONLY_THE_SHAPE_OF_SELF), ("self",)),
    "IndexAddBackward0": ("source",),
    "IndexCopyBackward0": ("source",),
    "PutBackward0": ("source",),
    "ComplexBackward0": ("real", "imag"),
}
"""Slots whose values no derivative of any order reads. Their sizes, dtype and strides do matter."""


class ForWeight(NamedTuple):
    """A slot that only the weight's gradient reads."""

    slot: str
    weight_edge: int = 1
    """The weight's place in `next_functions`. It is frozen where that edge is None."""
    only_in_eval: bool = False
    """Holds only where the node's saved `training` flag is false."""


CONVOLUTIONS = _nodes("Convolution ConvolutionOverrideable") | {"ConvolutionBackward1"}
BATCH_NORMS = _nodes("NativeBatchNorm NativeBatchNormLegit CudnnBatchNorm MiopenBatchNorm")

FOR_WEIGHT: Mapping[str, ForWeight] = {
    **dict.fromkeys(sorted(CONVOLUTIONS), ForWeight("input")),
    **dict.fromkeys(sorted(BATCH_NORMS), ForWeight("input", only_in_eval=True)),
    "NativeBatchNormLegitNoTrainingBackward0": ForWeight("input"),
    "BatchNormNoUpdateBackward0": ForWeight("input"),
}

SIGN_ONLY: Mapping[str, str] = {
    "ReluBackward0": "result",
    "LeakyReluBackward0": "self",
    "LeakyReluBackward1": "result",
}
"""Slots of which backward asks only whether each element is above zero. NaN needs care: ReLU lets
the gradient through unless `result <= 0`, and leaky ReLU scales it unless `self > 0`."""

BOOL_DROPOUTS = _nodes("NativeDropout FusedDropout")
"""Their mask is "result1", a bool. On CPU, dropout is a `MulBackward0` with a float mask."""

ACTIVATION_OPS = _names(
    """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish prelu
    relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink threshold"""
)
POINTWISE_OPS = (ACTIVATION_OPS - {"glu"}) | _names(
    """abs add addcdiv addcmul atan clamp clamp_max clamp_min clip cos cosh div divide erf erfc exp
    exp2 expm1 iadd idiv imul ipow isub itruediv lerp log log10 log1p log2 masked_fill maximum
    minimum mul multiply neg pow radd rdiv reciprocal rmul rpow rsqrt rsub rtruediv sign sin sinh
    sqrt square sub subtract true_divide truediv where"""
)
"""Deterministic, and each output element depends on one element of each operand."""
NORM_OPS = _names("group_norm layer_norm normalize rms_norm")
"""Deterministic and free of side effects, unlike batch and instance norm."""
CAST_OPS = _names("bfloat16 double float half to type type_as")
COPY_OPS = _names("clone contiguous flatten repeat repeat_interleave reshape reshape_as tile")
CHEAP_OPS = POINTWISE_OPS | NORM_OPS | CAST_OPS | COPY_OPS
"""Running one again costs about as much as reading its operands."""

VIEW_NODES = _nodes(
    """Alias AsStrided Diagonal Expand Permute ReshapeAlias Select Slice Split SplitWithSizes
    Squeeze T Transpose Unbind Unfold UnsafeView Unsqueeze View"""
) | _names("SqueezeBackward1 SqueezeBackward2 SqueezeBackward3")
"""Their forward allocates nothing, and they save nothing."""

COPYING_NODES = VIEW_NODES | _nodes("Clone ToCopy")
"""They pass values on, at most in another layout or dtype."""


def unread_slots(name: str, has_edges: tuple[bool, ...], training: object) -> tuple[str, ...]:
    """The slots of one node whose values backward will not read.

    `has_edges` says which of its `next_functions` exist, and `training` is its saved flag, if any.
    """
    if (fact := FOR_WEIGHT.get(name)) is None:
        return SHAPE_ONLY.get(name, ())
    is_frozen = not any(has_edges[fact.weight_edge : fact.weight_edge + 1])
    return (fact.slot,) if is_frozen and not (fact.only_in_eval and training) else ()
