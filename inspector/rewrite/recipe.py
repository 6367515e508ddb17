"""A storage kept as the kernels that make it from storages which the graph keeps anyway."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from inspector.capture.ops import tensors_in
from inspector.rewrite import settings
from inspector.rewrite.holding import Holding
from inspector.rewrite.layout import Layout, Memory
from inspector.rewrite.steps import Kernel, replace


class Argument(NamedTuple):
    """A window on a storage: a kept one, a small copy, or the result of the step of that number."""

    origin: Holding | Tensor | int
    layout: Layout


class Instruction(NamedTuple):
    kernel: Kernel
    arguments: Any
    settings: settings.Settings
    spent: tuple[int, ...]
    """The earlier results that no later step reads."""


class Recipe:
    def __init__(self, instructions: Mapping[int, Instruction], memory: Memory) -> None:
        self._instructions = instructions

    def rebuild(self) -> Tensor:
        results: dict[int, Tensor] = {}

        def tensor_for(argument: Argument) -> Tensor:
            origin = argument.origin
            if isinstance(origin, Holding):
                return argument.layout.over(origin.as_source())
            tensor = results[origin] if isinstance(origin, int) else origin
            return argument.layout.over(tensor.untyped_storage())

        for number, step in self._instructions.items():
            args, kwargs = replace(Argument, tensor_for, step.arguments)
            with settings.applied(step.settings):
                results[number] = tensors_in(step.kernel(*args, **kwargs))[0]
            del args, kwargs
            for spent in step.spent:
                del results[spent]
        (result,) = results.values()
        return result
