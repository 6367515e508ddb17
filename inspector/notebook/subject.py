"""A model and its inputs, captured again under other settings and then left as they were."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

import inspector
from inspector.capture.run import nearby, preserved
from inspector.capture.targets import Arguments, as_arguments
from inspector.report import Report


@dataclass(frozen=True)
class Settings:
    """None leaves a thing as the user has it."""

    device: str | None = None
    autocast: torch.dtype | None = None
    training: bool | None = None
    batch: int | None = None
    peak: bool = False
    slim: bool = False


@dataclass
class Subject:
    target: Callable[..., Any]
    arguments: Arguments
    make_inputs: Callable[[int], Any] | None = None

    def capture(self, settings: Settings) -> Report:
        measure = inspector.profile if settings.peak else inspector.inspect
        with self._under(settings) as (args, kwargs), ExitStack() as stack:
            if settings.slim:
                stack.enter_context(inspector.slim())
            return measure(self.target, *args, **kwargs)

    def verify(self, settings: Settings, progress: Callable[[int, int, str], None]) -> str:
        """The trials of each rewrite, as an HTML table."""
        from inspector.rewrite.verification import run_trials

        with self._under(settings) as (args, kwargs):
            return run_trials(self.target, args, kwargs, progress)._repr_html_()

    @contextmanager
    def _under(self, settings: Settings) -> Iterator[Arguments]:
        arguments = self.arguments
        if self.make_inputs and settings.batch is not None:
            with preserved(self.make_inputs):
                arguments = as_arguments(self.make_inputs(settings.batch))
        roots = nearby(self.target, *arguments[0], *arguments[1].values()).modules
        modules = list(nn.ModuleList(roots).modules())
        with ExitStack() as stack:
            if settings.training is not None:
                _set_training(modules, settings.training, stack)
            if settings.device is not None:
                move = _mover(settings.device)
                _swap_tensors(modules, move, stack)
                arguments = tree_map_only(Tensor, move, arguments)
            if settings.autocast is not None:
                for kind in {torch.device(device).type for device in devices()}:
                    stack.enter_context(torch.autocast(kind, settings.autocast))
            yield arguments


def devices() -> list[str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    return ["cpu", *(f"{accelerator}:{index}" for index in range(count))]


def _set_training(modules: list[nn.Module], training: bool, stack: ExitStack) -> None:
    # Not through train(), which some modules override to merge weights or freeze them for good.
    for module in modules:
        stack.callback(setattr, module, "training", module.training)
        module.training = training


def _mover(device: str) -> Callable[[Tensor], Tensor]:
    """Copies tensors to `device`, each only once, so that tied weights stay tied."""
    copies: dict[Tensor, Tensor] = {}

    def move(tensor: Tensor) -> Tensor:
        if tensor not in copies:
            copy = tensor.detach().to(device)
            wrap = nn.Parameter if isinstance(tensor, nn.Parameter) else Tensor.requires_grad_
            copies[tensor] = wrap(copy, tensor.requires_grad)
        return copies[tensor]

    return move


def _swap_tensors(
    modules: list[nn.Module], move: Callable[[Tensor], Tensor], stack: ExitStack
) -> None:
    # Not through to(), which would change the parameters that the user's optimizer holds.
    for module in modules:
        tables: tuple[dict[str, Any], ...] = (module._parameters, module._buffers)
        for table in tables:
            stack.callback(table.update, dict(table))
            table.update({name: move(it) for name, it in table.items() if it is not None})
