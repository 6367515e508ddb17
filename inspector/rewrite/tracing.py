"""Noting how cheap calls make their results, kernel by kernel.

Below autograd, a call such as dropout or attention shows its parts, and autocast its casts. But
some ops take another path while a dispatch mode is on, so it is on only for the calls listed here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from inspector.advice import facts
from inspector.capture import internals, ops
from inspector.capture.tensors import base_of
from inspector.capture.view_writes import Kept
from inspector.rewrite import layout, settings, steps
from inspector.rewrite.layout import Layout, Memory, flat, is_large, is_plain
from inspector.rewrite.seal import Seal
from inspector.rewrite.steps import Kernel, Operand, Step, Traits
from inspector.rewrite.values import Value, Values

_BROADCASTING_PRODUCTS = frozenset(("matmul", "rmatmul", "scaled_dot_product_attention"))
_TRACED = (facts.CHEAP_OPS | _BROADCASTING_PRODUCTS) | frozenset(
    """baddbmm batch_norm bernoulli bmm cat concat concatenate dropout einsum flip instance_norm
    interpolate log_softmax multi_head_attention_forward pad pixel_shuffle roll softmax
    stack""".split()
)
CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
_TRACED_FOR_THEIR_CASTS = CONVOLUTIONS | {"addmm", "linear", "mm"}

ALIGNMENT = 64
_DEEPEST = 64
_SCALINGS: dict[str, Any] = {"mul": Tensor.mul_, "div": Tensor.div_}


def is_traced(name: str, operands: list[Tensor]) -> bool:
    name = name.rstrip("_")
    if name not in _TRACED and not (name in _TRACED_FOR_THEIR_CASTS and internals.is_autocasting()):
        return False
    # Under a dispatch mode, matmul treats a broadcast batch of one differently.
    if name in _BROADCASTING_PRODUCTS and len({len(t) for t in operands if t.dim() == 3}) > 1:
        return False
    hooks = internals.saved_tensor_hooks()
    return (
        all(is_plain(tensor) and not tensor.is_complex() for tensor in operands)
        and any(map(is_large, operands))
        and (hooks is None or hooks[1] is Kept.unpack)
        and not internals.count_dispatch_modes()
        and layout.is_on_default_stream(operands[0].device)
    )


class Tracer(TorchDispatchMode):
    """Gives each large result of a cheap kernel a value, with the step that made it."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first kernel would import dynamo, which takes seconds.

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        # Not `with self`, which also sets flags that every thread's torch.compile reads.
        internals.push_dispatch_mode(self)
        try:
            return function(*args, **kwargs)
        finally:
            internals.pop_dispatch_mode()

    def __torch_dispatch__(
        self, func: Kernel, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        traits = steps.traits_of(func)
        # A function mode further out must not take these kernels for calls of the user's.
        with internals.unobserved():
            if traits.rule or traits.name == "bernoulli":
                return self._run_and_note(func, traits, args, kwargs)
            self._values.overwrite(_written(traits, args, kwargs))
            return func(*args, **kwargs)

    def _run_and_note(
        self, kernel: Kernel, traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        again = steps.to_run_again(traits.name, args)
        tensors = ops.tensors_among((*(again or ()), *kwargs.values()))
        is_known = again is not None and all(map(is_plain, tensors))
        before = {id(tensor): self._operand(tensor) for tensor in tensors} if is_known else {}
        self._values.overwrite(_written(traits, args, kwargs))
        output = kernel(*args, **kwargs)
        for tensor in tensors if is_known and traits.rule == "attention" else ():
            # A bfloat16 product asks for pointers to write through, and then only reads.
            if (source := before[id(tensor)].value).is_marked and not source.is_still(tensor):
                source.mark(tensor)
        result = ops.tensors_in(output)[0]
        if not is_known or not is_large(result):
            return output
        memory = result.untyped_storage()
        is_a_view = not traits.written and any(t.untyped_storage() is memory for t in tensors)
        if is_a_view or any(t.device != result.device and t.dim() for t in tensors):
            return output
        value = self._values.renew(result)
        value.mark(result)
        value.two_values = _two_values(traits.name, args, kwargs, before, result)
        if traits.rule:
            operands = list(before.values())
            if traits.rule == "recompute":
                _copy_the_small(operands, memory)
            for operand in operands:
                _seal_a_parameter(operand)
            depth, copied = _history(operands)
            # What no recipe would reach back to is forgotten, so that a long loop piles up nothing.
            if depth <= _DEEPEST and copied <= memory.nbytes():
                arguments = steps.replace(Tensor, lambda t: before[id(t)], (again, kwargs))
                value.step = Step(
                    kernel=kernel,
                    arguments=arguments,
                    operands=operands,
                    result=Layout.of(result),
                    rule=traits.rule,
                    settings=settings.current(result.device),
                    depth=depth,
                    copied=copied,
                )
        return output

    def _operand(self, tensor: Tensor) -> Operand:
        value = self._values.of(tensor)
        is_parameter = isinstance(base_of(tensor), nn.Parameter)
        if not value.is_marked and not is_parameter and is_large(tensor):
            value.mark(tensor)
        return Operand(value, Layout.of(tensor))


def _written(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    return ops.tensors_among(
        args[place] if place < len(args) else kwargs.get(name) for place, name in traits.written
    )


def _copy_the_small(operands: list[Operand], result: Memory) -> None:
    """Now, before anything can change them. An activation that is kept anyway needs no copy."""
    small = [
        operand
        for operand in operands
        if operand.layout.span * steps.SMALL <= result.nbytes()
        and operand.value.site.memory() is not result
        and not (operand.value.is_marked and operand.value.savers)
    ]
    if 2 * sum(operand.layout.span for operand in small) <= result.nbytes():
        for operand in small:
            window, memory = operand.layout, operand.value.site.memory()
            assert memory is not None
            start = window.offset * window.dtype.itemsize
            operand.copy = flat(memory)[start - start % ALIGNMENT : start + window.span].clone()


def _seal_a_parameter(operand: Operand) -> None:
    """Not for a small part of one: the checksum would cost more than the kernel."""
    value = operand.value
    if operand.copy is not None or operand.layout.span * steps.SMALL < value.site.nbytes:
        return
    if isinstance(leaf := value.find_leaf(), nn.Parameter):
        value.seal = value.seal or Seal(leaf.untyped_storage())
        operand.is_sealed = True


def _history(operands: list[Operand]) -> tuple[int, int]:
    unsaved = [each.value for each in operands if each.copy is None and not each.value.savers]
    earlier = [value.step for value in unsaved if value.step]
    copied = sum(len(each.copy) for each in operands if each.copy is not None)
    return (
        1 + max((step.depth for step in earlier), default=0),
        copied + max((step.copied for step in earlier), default=0),
    )


def _two_values(
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    before: dict[int, Operand],
    result: Tensor,
) -> tuple[torch.dtype, Callable[[Tensor], Tensor] | None] | None:
    """Whether a kernel filled its result's storage with zeros and one other number."""
    if not result.is_floating_point() or result.nbytes != result.untyped_storage().nbytes():
        return None
    if name == "bernoulli" or (name == "_to_copy" and args[0].dtype is torch.bool):
        return result.dtype, None
    if name in _SCALINGS and not kwargs and id(args[0]) in before and type(args[1]) in (int, float):
        source: Value = before[id(args[0])].value
        is_binary = args[0].dtype is result.dtype and source.two_values == (result.dtype, None)
        # Within these bounds, no float type rounds the other number to zero or infinity.
        if is_binary and 1e-4 <= args[1] <= 1e4:
            return result.dtype, partial(_SCALINGS[name], other=args[1])
    return None
