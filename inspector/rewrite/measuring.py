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
from inspector.rewrite.layout import is_plain
from inspector.rewrite.leaves import LeavesRead, is_trainable

Variant = Callable[[], AbstractContextManager[object]]
"""Makes a context in which the forward pass is rewritten."""

_ENOUGH_SECONDS = 0.3
_MOST_TIMINGS = 5
_ODD_SCALE = 0.7
"""Not a power of two, so that every product in backward rounds differently."""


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
    parameters: list[Named]
    """With the contents of those that the step may have written to."""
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
        measurement = _observe(call, variant, run)
    # The run's guard has seen all that the call writes to, so timing needs no observer.
    leaves = [gradient.tensor for gradient in measurement.gradients]
    timings: list[float] = []
    while sum(timings) < _ENOUGH_SECONDS and len(timings) < _MOST_TIMINGS:
        with preserved(*call.parts()) as guard, guard.gradients_aside(leaves):
            for module in measurement.modules.values():
                guard.keep_module(module)
            guard.keep_as_did(run.guard)
            timings.append(_time(call, variant))
    # Whatever else the machine does can only add to a timing.
    return measurement._replace(seconds=min(timings))


def rounded_otherwise(call: Call, variant: Variant = nullcontext) -> list[Named]:
    """The same gradients, with other rounding errors: backward is scaled, and then they are."""
    run = Run(*call)
    with run.guarded():
        gradients = _observe(call, variant, run, _ODD_SCALE).gradients
    return [g if g.result is None else g._replace(result=g.result / _ODD_SCALE) for g in gradients]


def _observe(call: Call, variant: Variant, run: Run, scale: float | None = None) -> Measurement:
    at_hand, read = nearby(*call.parts()).tensors, LeavesRead()
    with Allocations() as seen:
        with read, variant():
            output = run.forward()
        loss, leaves = run.start_of_backward(output)
        del output
        seen.label("ours", run.guard.copies)
        others = [*read.by_id.values(), *filter(is_trainable, at_hand)]
        with run.guard.gradients_aside([*leaves, *others]) as every:
            loss.backward(None if scale is None else torch.full_like(loss, scale))
            hidden = [leaf for leaf in every if leaf.grad is not None]
            found = {leaf: leaf.grad for leaf in (*leaves, *hidden)}
    modules = _modules(call, run)
    names: dict[Tensor, str] = {t: "a parameter" for t in at_hand if isinstance(t, nn.Parameter)}
    names |= {
        tensor: join(path, name)
        for path, module in reversed(modules.items())
        for name, tensor in module.named_parameters(recurse=False)
    }
    gradients = [
        Named(names.get(leaf, "an input"), leaf, _on_host(gradient))
        for leaf, gradient in found.items()
    ]
    buffers = [
        Named(join(path, name), buffer, _on_host(buffer.clone()))
        for path, module in modules.items()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    loss = loss.detach().to("cpu", copy=True)
    parameters = _parameters(names, run)
    return Measurement(run.graph(), seen.peak, loss, gradients, buffers, parameters, modules)


def _parameters(names: dict[Tensor, str], run: Run) -> list[Named]:
    """The guard has a copy of all that the step wrote to, so any other size needs none here."""
    sizes = {copy.nbytes() for copy in run.guard.copies}

    def contents(tensor: Tensor) -> Tensor | None:
        is_in_doubt = tensor.untyped_storage().nbytes() in sizes
        return tensor.detach().to("cpu", copy=True) if is_in_doubt else None

    return [Named(name, each, contents(each)) for each, name in names.items() if is_plain(each)]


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
