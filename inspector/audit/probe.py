"""Whether a backward pass reads a saved tensor: swap it for other values, and compare."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from inspector.audit.records import Slot

Substitute = Callable[[list[Tensor], Tensor], Tensor]
"""Takes the node's other saved tensors, and the one to replace."""

# NaN is last: it is the likeliest to crash a kernel, and by then most slots are known to be read.
_SUBSTITUTES: tuple[Substitute, ...] = (
    lambda _, x: torch.randn_like(x) * 3,
    lambda _, x: torch.zeros_like(x),
    # For a formula that asks only whether two of its tensors are equal.
    lambda others, x: next((o.clone() for o in others if o.shape == x.shape), x.clone()),
    lambda _, x: torch.full_like(x, torch.nan),
)

Gradients = list[Tensor | None]


class Place(NamedTuple):
    slot: Slot
    position: int
    """Of its node, in a walk of the graph."""
    attribute: str
    is_whole: bool
    """Every gradient of the node is asked for. Otherwise the one that reads the slot may not be."""


class Experiment:
    """One call, which can be differentiated again and again with one of its slots spoilt."""

    def __init__(self, call: Callable[[], Any], arguments: Sequence[object]) -> None:
        self._call, self._leaves = call, _differentiable(arguments)

    @cached_property
    def _expected(self) -> dict[int, Gradients]:
        expected = {1: self._derivative(1)}
        with suppress(RuntimeError):  # Not every op has a second derivative.
            expected[2] = self._derivative(2)
        return expected

    def is_telling(self) -> bool:
        """Whether a change in the gradients could be seen, and would be due to the probe."""
        gradients = [gradient for gradient in self._expected[1] if gradient is not None]
        return (
            all(gradient.isfinite().all() for gradient in gradients)
            and any(gradient.any() for gradient in gradients)
            and all(_same(self._derivative(order), each) for order, each in self._expected.items())
        )

    def slots(self) -> Iterator[Place]:
        """Those that hold floats. Other values in an index would only crash."""
        for position, node in enumerate(_walk(self._outputs())):
            for attribute in _attributes(node):
                if any(_spoilable(node, attribute)):
                    slot = type(node).__name__, attribute.removeprefix("_raw_saved_")
                    is_whole = all(parent is not None for parent, _ in node.next_functions)
                    yield Place(slot, position, attribute, is_whole)

    def reads(self, place: Place) -> bool:
        try:
            return not all(
                _same(self._derivative(order, partial(_spoil, place, substitute)), expected)
                for substitute in _SUBSTITUTES
                for order, expected in self._expected.items()
            )
        except RuntimeError:  # A kernel refused the values, so it looked at them.
            return True

    def _outputs(self) -> list[Tensor]:
        torch.default_generator.manual_seed(0)
        return _differentiable(tree_leaves(self._call()))

    def _derivative(
        self, order: int, spoil: Callable[[list[Tensor]], None] | None = None
    ) -> Gradients:
        outputs = self._outputs()
        if spoil:
            spoil(outputs)
        gradients = self._gradients(outputs, create_graph=order == 2)
        return self._gradients(_differentiable(gradients), False) if order == 2 else gradients

    def _gradients(self, outputs: list[Tensor], create_graph: bool) -> Gradients:
        if not outputs:
            return []
        torch.default_generator.manual_seed(1)
        weights = [torch.randn_like(output) for output in outputs]
        found = torch.autograd.grad(
            outputs, self._leaves, weights, create_graph=create_graph, allow_unused=True
        )
        return [None if gradient is None else gradient.to_dense() for gradient in found]


def _spoil(place: Place, substitute: Substitute, outputs: list[Tensor]) -> None:
    node = _walk(outputs)[place.position]
    attributes = [attribute for attribute in _attributes(node) if attribute != place.attribute]
    others = [
        saved.data.detach() for attribute in attributes for saved in _spoilable(node, attribute)
    ]
    for saved in _spoilable(node, place.attribute):
        alike = [other for other in others if other.dtype == saved.data.dtype]
        saved.register_hooks(partial(substitute, alike), lambda spoilt: spoilt)


def _attributes(node: Any) -> list[str]:
    return [attribute for attribute in dir(node) if attribute.startswith("_raw_saved_")]


def _differentiable(values: Sequence[object]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor) and value.requires_grad]


def _walk(outputs: list[Tensor]) -> list[Any]:
    nodes = list(dict.fromkeys(output.grad_fn for output in outputs if output.grad_fn))
    seen = set(nodes)
    for node in nodes:
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes


def _spoilable(node: Any, attribute: str) -> Iterator[Any]:
    raw = getattr(node, attribute)
    for saved in raw if isinstance(raw, tuple) else (raw,):
        tensor = saved.data
        if tensor is None or tensor.layout is not torch.strided or tensor.numel() < 2:
            continue
        if tensor.is_floating_point() or tensor.is_complex():
            yield saved


def _same(found: Gradients, expected: Gradients) -> bool:
    return len(found) == len(expected) and all(
        a is b if a is None or b is None else torch.allclose(a, b, 0, 0, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )
