"""One training step of the user's, measured and then undone."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inspector.capture import targets
from inspector.capture.allocations import Allocations
from inspector.capture.names import Names
from inspector.capture.run import Run, nearby
from inspector.graph.model import Graph

Variant = Callable[[], AbstractContextManager[object]]
"""Makes a context in which the forward pass is rewritten."""

_ENOUGH_SECONDS = 0.3
_MOST_TIMINGS = 5


class Call(NamedTuple):
    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Named(NamedTuple):
    """A parameter, input or buffer, and what the step gave it: a gradient, or new contents."""

    name: str
    tensor: Tensor
    result: Tensor | None


class Measurement(NamedTuple):
    graph: Graph
    peak: int
    seconds: float
    loss: Tensor
    gradients: list[Named]
    buffers: list[Named]
    modules: dict[str, nn.Module]
    """Those that were called, by their paths in the graph."""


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
        with Allocations() as seen:
            with variant():
                output = run.forward()
            loss, leaves = run.start_of_backward(output)
            del output
            seen.label("ours", run.guard.copies)
            with run.guard.gradients_aside(leaves):
                loss.backward()
                found = [leaf.grad for leaf in leaves]
        paths = Names(run.notes, run.model, set()).paths
        modules = _modules(call, run, paths)
        names = {
            id(tensor): f"{path}.{name}".lstrip(".")
            for path, module in reversed(modules.items())
            for name, tensor in module._parameters.items()
        }
        gradients = [
            Named(names.get(id(leaf), "an input"), leaf, _on_host(gradient))
            for leaf, gradient in zip(leaves, found, strict=True)
        ]
        buffers = [
            Named(f"{path}.{name}".lstrip("."), buffer, _on_host(buffer.clone()))
            for path, module in modules.items()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        loss, graph = loss.detach().to("cpu", copy=True), run.graph()
        del found
        # The guard has now seen all that the call writes to, so these runs need no observer.
        seconds = _time(call, variant, run, leaves)
    return Measurement(graph, seen.peak, seconds, loss, gradients, buffers, modules)


def _modules(call: Call, run: Run, paths: dict[int, str]) -> dict[str, nn.Module]:
    roots = [visit.module for visit in run.notes.visits if visit.scope.module_call is None]
    roots += nearby(call.target, *call.args, *call.kwargs.values()).modules
    every = (module for root in dict.fromkeys(roots) for module in root.modules())
    return {paths[id(module)]: module for module in every if id(module) in paths}


def _time(call: Call, variant: Variant, run: Run, leaves: list[Tensor]) -> float:
    """The fastest of a few steps: whatever else the machine does can only add to one."""
    timings: list[float] = []
    while sum(timings) < _ENOUGH_SECONDS and len(timings) < _MOST_TIMINGS:
        with run.guard.gradients_aside(leaves):
            start = _clock()
            with variant():
                loss = targets.scalar_loss(call.target(*call.args, **call.kwargs))
            loss.backward()
            timings.append(_clock() - start)
    return min(timings)


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _on_host(tensor: Tensor | None) -> Tensor | None:
    """A GPU that barely fits the step has no room for a second set of gradients."""
    return None if tensor is None else tensor.detach().to_dense().cpu()
