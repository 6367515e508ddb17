"""What a training step needs in all, simulated on fake tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from inspector.capture import targets
from inspector.capture.estimating import estimate_call, pretending
from inspector.capture.faking import Faking
from inspector.capture.run import preserved
from inspector.capture.simulation import Simulation
from inspector.capture.tensors import own_bytes
from inspector.errors import InspectorError, TargetError
from inspector.graph.model import Graph

MakeOptimizer = Optimizer | Callable[[list[Tensor]], Optimizer] | None


class Fixed(NamedTuple):
    """The bytes that do not depend on the inputs."""

    weights: int
    """Parameters and buffers."""
    gradients: int
    optimizer_state: int
    optimizer_scratch: int
    """The most that the optimizer's step allocates at once, beside its state."""


class Trainer:
    def __init__(self, faking: Faking, modules: list[nn.Module], target: Any) -> None:
        self._faking, self._modules, self._target = faking, modules, target

    def step(self, make_inputs: Callable[[int], Any], n: int) -> tuple[Graph, int]:
        """The graph of forward and backward on `make_inputs(n)`, and the bytes of those inputs."""
        with preserved(make_inputs), self._faking:
            args, kwargs = targets.as_arguments(make_inputs(n))
        graph = estimate_call(self._faking, self._target, args, kwargs, with_backward=True)
        return graph, own_bytes(targets.tensors_of((args, kwargs)))

    def fixed(self, make_optimizer: MakeOptimizer) -> Fixed:
        if not (isinstance(make_optimizer, Optimizer | None) or callable(make_optimizer)):
            raise TargetError(
                "optimizer must be one optimizer, its class such as torch.optim.Adam, a function"
                f" of the parameters, or None, and not a {type(make_optimizer).__name__}."
            )
        parameters = list({p: None for module in self._modules for p in module.parameters()})
        buffers = {b: None for module in self._modules for b in module.buffers()}
        trained: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        try:
            optimizer_bytes = self._optimizer_bytes(make_optimizer, trained)
        except Exception as error:
            raise InspectorError(
                f"The optimizer's step cannot be simulated ({error}): pass optimizer=None,"
                " and take the size of its state off the memory."
            ) from error
        return Fixed(own_bytes([*parameters, *buffers]), own_bytes(trained), *optimizer_bytes)

    def _optimizer_bytes(self, make: MakeOptimizer, trained: list[Tensor]) -> tuple[int, int]:
        if make is None or not trained:
            return 0, 0
        faking = self._faking
        faking.any_scalar = 1.0
        with faking:
            optimizer = self._twin(make) if isinstance(make, Optimizer) else make(trained)
            for group in optimizer.param_groups:
                # torch's default on an accelerator, which it does not pick for fake tensors.
                if group.get("foreach", False) is None and not group.get("fused"):
                    group["foreach"] = faking.device.type != "cpu"
            for parameter in trained:
                parameter.grad = torch.empty_like(parameter)
            optimizer.step()
            second_step = faking.simulation = Simulation()
            optimizer.step()
        faking.simulation = faking.any_scalar = None
        for parameter in trained:
            parameter.grad = None
        state = targets.tensors_of(list(optimizer.state.values()))
        return own_bytes(t for t in state if t.device.type == faking.device.type), second_step.peak

    def _twin(self, optimizer: Optimizer) -> Optimizer:
        groups = [
            {**group, "params": [self._faking.fake(parameter) for parameter in group["params"]]}
            for group in optimizer.param_groups
        ]
        return type(optimizer)(groups)  # type: ignore[call-arg]


@contextmanager
def fake_trainer(target: Any, make_inputs: Callable[[int], Any]) -> Iterator[Trainer]:
    targets.require_callable(target)
    if not callable(make_inputs):
        raise TargetError(
            "make_inputs must be a function from a size to the model's inputs,"
            " such as lambda n: torch.randn(n, 3, 224, 224)."
        )
    with pretending(target) as (faking, modules):
        if not modules:
            raise InspectorError(
                "No model was found to take the weights from: pass an nn.Module, or a function"
                " that names one, such as lambda x: model(x).sum()."
            )
        yield Trainer(faking, modules, target)
