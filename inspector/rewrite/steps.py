"""The kernels that are cheap and give the same bits when run again, and a note of one such run."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inspector.advice import facts
from inspector.advice.facts import SlimRule
from inspector.rewrite.layout import Layout
from inspector.rewrite.settings import Settings
from inspector.rewrite.values import Value

Kernel = Any
"""An overload of an ATen op, such as `torch.ops.aten.add.Tensor`."""

_CHEAP = facts.POINTWISE_OPS | frozenset(
    """_fused_rms_norm _log_softmax _prelu_kernel _safe_softmax _softmax cat clone constant_pad_nd
    flip glu log_sigmoid_forward native_group_norm native_layer_norm ones pixel_shuffle
    reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d roll stack tril triu upsample_nearest1d upsample_nearest2d upsample_nearest3d
    zeros zeros_like""".split()
)
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm")
_FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = ("bmm", "baddbmm")
SMALL = 8
"""An operand this many times smaller than the result is copied."""
_LONGEST_SUM = 256
"""A product pays if each element sums no more terms than this: less than most linear layers."""


class Traits(NamedTuple):
    name: str
    rule: SlimRule | None
    """The rule that may run it again, if any."""
    written: tuple[tuple[int, str], ...]
    """The place and name of each argument that it changes."""


class Operand:
    """A tensor argument. A small one is also copied, so that nothing can change it."""

    __slots__ = ("copy", "is_marked", "is_sealed", "layout", "value")

    def __init__(self, value: Value, layout: Layout) -> None:
        self.value, self.layout = value, layout
        self.copy: Tensor | None = None
        self.is_marked, self.is_sealed = value.is_marked, False
        """As the kernel read it. With neither, a later write could go unnoticed."""


class Step(NamedTuple):
    """One run of a kernel, whose first result filled a storage."""

    kernel: Kernel
    arguments: Any
    """Its args and kwargs, with an operand for each tensor."""
    operands: list[Operand]
    result: Layout
    rule: SlimRule
    settings: Settings
    depth: int
    """How many steps lead to it from a saved tensor."""
    copied: int
    """Bytes of the copies along that way."""


@cache
def traits_of(kernel: Kernel) -> Traits:
    name = kernel.overloadpacket.__name__.rstrip("_")
    arguments = enumerate(kernel._schema.arguments)
    written = tuple((i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write)
    is_random = torch.Tag.nondeterministic_seeded in kernel.tags
    rule: SlimRule | None = None
    if kernel.namespace != "aten" or any(place for place, _ in written):
        pass
    elif name == "_to_copy":
        rule = "casts"
    elif name in _PRODUCTS or name == _FUSED_ATTENTION:
        rule = "attention"
    elif name in _CHEAP or name in _BATCH_NORMS or torch.Tag.pointwise in kernel.tags:
        rule = None if is_random else "recompute"
    return Traits(name, rule, written)


def to_run_again(name: str, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The arguments for a second run with no side effect. None if it would not pay or not match."""
    if name in _PRODUCTS:
        return args if args[-1].size(-2) <= _LONGEST_SUM else None
    if name == _FUSED_ATTENTION:
        has_dropout = len(args) > 3 and args[3]
        return args if args[1].size(-2) <= _LONGEST_SUM and not has_dropout else None
    if name in _BATCH_NORMS:
        batch, weight, bias, mean, _, is_training = args[:6]
        if not is_training:
            # Training changes the statistics with no trace, so a recipe needs copies of them.
            return args if 2 * SMALL * mean.nbytes <= batch.nbytes else None
        # With no weight, the type of the statistics chooses the kernel.
        if weight is None and mean is not None and mean.dtype != batch.dtype:
            return None
        return batch, weight, bias, None, None, *args[5:]
    return args


def replace(kind: type, change: Callable[[Any], Any], arguments: Any) -> Any:
    """A kernel's arguments, with `change` applied to each of this kind."""
    if isinstance(arguments, kind):
        return change(arguments)
    if type(arguments) in (tuple, list):
        return [replace(kind, change, each) for each in arguments]
    if type(arguments) is dict:
        return {name: replace(kind, change, each) for name, each in arguments.items()}
    return arguments
