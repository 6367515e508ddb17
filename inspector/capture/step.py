"""Capturing forward and backward together, with the memory that each step of them takes."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import torch
from torch import Tensor

from inspector.capture import targets
from inspector.capture.allocations import Allocations
from inspector.capture.internals import unobserved
from inspector.capture.run import Run
from inspector.capture.tensors import parts
from inspector.capture.timeline import History
from inspector.graph.model import Graph


def capture_step(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    run = Run(target, *targets.without_history(args, kwargs))
    with run.guarded(), Allocations() as history:
        take_step(run, history)
    return with_timeline(run, history)


def take_step(run: Run, history: History) -> None:
    """Run forward and backward as `model(x).loss.backward()` would, with gradients from None."""
    output = run.forward()
    loss, leaves = run.start_of_backward(output)
    del output
    assert run.walk
    history.label("activations", _storages(note.memory() for note in run.walk.slots))
    history.label("ours", run.guard.copies)
    with run.guard.gradients_aside(leaves) as owners:
        loss.backward()
        gradients: list[Tensor] = [owner.grad for owner in owners if owner.grad is not None]
        with unobserved():
            history.label("gradients", _storages(m for g in gradients for _, _, m in parts(g)))


def with_timeline(run: Run, history: History) -> Graph:
    assert run.walk
    nodes = {entry.number: entry.id for entry in run.walk.entries}
    return msgspec.structs.replace(run.graph(), timeline=history.timeline(nodes))


def _storages(memories: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    return (memory for memory in memories if isinstance(memory, torch.UntypedStorage))
