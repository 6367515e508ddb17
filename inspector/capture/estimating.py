"""Capturing a graph from fake tensors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import torch
from torch import nn

from inspector.capture import step, targets
from inspector.capture.faking import (
    HAS_NO_FAKE,
    NEEDS_VALUES,
    Faking,
    RefusingCompiled,
    has_no_values,
)
from inspector.capture.internals import FakeTensor, map_tensors
from inspector.capture.leaked_fakes import clearing_caches
from inspector.capture.run import Run, nearby
from inspector.capture.simulation import Simulation
from inspector.capture.sources import line_of
from inspector.errors import InspectorError
from inspector.graph.model import Graph

_SIZED_BY_THE_BACKEND = {"MkldnnRnnLayerBackward0": "result3", "CudnnRnnBackward0": "result3"}
"""The workspaces of fused recurrent kernels, which have no size until the kernel runs."""


def capture_estimate(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    with pretending(target, args, kwargs) as (faking, _):
        return estimate_call(faking, target, args, kwargs, with_backward=False)


@contextmanager
def pretending(*things: object) -> Iterator[tuple[Faking, list[nn.Module]]]:
    """Give the models that `things` lead to fake weights, on the device of the real tensors."""
    tensors, modules, _ = nearby(*things)
    tensors += [parameter for module in modules for parameter in module.parameters()]
    devices = (tensor.device for tensor in tensors if not (tensor.is_meta or tensor.is_cpu))
    faking = Faking(next(devices, torch.device("cpu")))
    with clearing_caches(faking.made), _unlogged_failures(), faking.weights_of(modules):
        yield faking, modules


def estimate_call(
    faking: Faking, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], with_backward: bool
) -> Graph:
    def placed(argument: Any) -> Any:
        if not any(map(has_no_values, targets.tensors_of(argument))):
            return argument
        return map_tensors(lambda t: faking.fake(t) if has_no_values(t) else t, argument)

    args, kwargs = targets.without_history(args, kwargs) if with_backward else (args, kwargs)
    run = Run(target, tuple(map(placed, args)), {k: placed(v) for k, v in kwargs.items()})
    history = faking.simulation = Simulation() if with_backward else None
    with run.guarded(), _explaining_failures(), RefusingCompiled(), faking:
        if history:
            step.take_step(run, history)
        else:
            run.read(run.forward())
    faking.simulation = None
    assert run.walk
    for entry in run.walk.entries:
        for held in entry.held:
            if _SIZED_BY_THE_BACKEND.get(entry.name) == held.name:
                held.state = "opaque"
    graph = step.with_timeline(run, history) if history else run.graph()
    return msgspec.structs.replace(graph, origin="estimate")


@contextmanager
def _unlogged_failures() -> Iterator[None]:
    """A fake op logs a long traceback before it raises."""
    logger = logging.getLogger(FakeTensor.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except HAS_NO_FAKE as error:
        raise InspectorError(
            f"{line_of(error)} uses {error}, which cannot run on fake tensors:"
            " use inspect on a small input."
        ) from error
    except (RuntimeError, TypeError) as error:
        # torch has no exception class for handing a fake tensor's values to Python or NumPy.
        if not isinstance(error, NEEDS_VALUES) and ".numpy()" not in str(error):
            raise
        raise InspectorError(
            f"{line_of(error)} depends on the values in a tensor, which an estimate does not"
            " compute: use inspect on a small input."
        ) from error
