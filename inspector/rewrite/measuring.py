"""One training step of the user's, measured and then undone."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inspector.capture import targets
from inspector.capture.allocations import Allocations
from inspector.capture.names import Names, join
from inspector.capture.run import Run, nearby, preserved
from inspector.graph.model import Graph

Variant = Callable[[], AbstractContextManager[object]]
"""Makes a context in which the forward pass is rewritten."""

_ENOUGH_SECONDS = 0.3
_MOST_TIMINGS = 5


class Call(NamedTuple):
    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def parts(self) -> tuple[Any, ...]:
        return self.target, *self.args, *self.kwargs.values()


class Named(NamedTuple):
    """A parameter, input or buffer, and what the step gave it: a gradient, or new contents."""

    name: str
    tensor: Tensor
    result: Tensor | None


class Measurement(NamedTuple):
    graph: Graph
    peak: int
    loss: Tensor
    gradients: list[Named]
    buffers: list[Named]
    modules: dict[str, nn.Module]
    """By their paths in the graph."""
    seconds: float = 0.0


def forward_graph(call: Call, variant: Variant) -> Graph:
    run = Run(*call)
    with run.guarded():
        with variant():
            output = run.forward()
        run.read(output)
        del output
    return run.graph()


def measure(call: Call, variant: Variant = nullcontext) -> Measurement:
    run = Run(*call)
    with run.guarded():
        with preserved(*call.parts()):
            measurement = _observe(call, variant, run)
        # The run's guard has now seen all that the call writes to, so timing needs no observer.
        leaves = [gradient.tensor for gradient in measurement.gradients]
        timings: list[float] = []
        while sum(timings) < _ENOUGH_SECONDS and len(timings) < _MOST_TIMINGS:
            with preserved(*call.parts()), run.guard.gradients_aside(leaves):
                timings.append(_time(call, variant))
    # Whatever else the machine does can only add to a timing.
    return measurement._replace(seconds=min(timings))


def _observe(call: Call, variant: Variant, run: Run) -> Measurement:
    with Allocations() as seen:
        with variant():
            output = run.forward()
        loss, leaves = run.start_of_backward(output)
        del output
        seen.label("ours", run.guard.copies)
        with run.guard.gradients_aside(leaves):
            loss.backward()
            found = [leaf.grad for leaf in leaves]
    modules = _modules(call, run)
    names = {
        id(tensor): join(path, name)
        for path, module in reversed(modules.items())
        for name, tensor in module.named_parameters(recurse=False)
    }
    gradients = [
        Named(names.get(id(leaf), "an input"), leaf, _on_host(gradient))
        for leaf, gradient in zip(leaves, found, strict=True)
    ]
    buffers = [
        Named(join(path, name), buffer, _on_host(buffer.clone()))
        for path, module in modules.items()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    loss = loss.detach().to("cpu", copy=True)
    return Measurement(run.graph(), seen.peak, loss, gradients, buffers, modules)


def _modules(call: Call, run: Run) -> dict[str, nn.Module]:
    paths = Names(run.notes, run.model, set()).paths
    roots = [visit.module for visit in run.notes.visits if visit.scope.module_call is None]
    roots += nearby(*call.parts()).modules
    every = (module for root in dict.fromkeys(roots) for module in root.modules())
    return {paths[id(module)]: module for module in every if id(module) in paths}


def _time(call: Call, variant: Variant) -> float:
    start = _clock()
    with variant():
        loss = targets.scalar_loss(call.target(*call.args, **call.kwargs))
    loss.backward()
    return _clock() - start


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _on_host(tensor: Tensor | None) -> Tensor | None:
    """A GPU that barely fits the step has no room for a second set of gradients."""
    return None if tensor is None else tensor.detach().to_dense().cpu()
