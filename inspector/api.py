"""The ways to get a report: each captures a graph and wraps it."""

import sys
from typing import Any

from torch import nn

from inspector.advice import advise
from inspector.capture.recorder import Recorder
from inspector.capture.run import capture_call, capture_tensors
from inspector.capture.step import capture_step
from inspector.errors import InspectorError, TargetError
from inspector.report import Report


def inspect(target: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Report what backward keeps.

    `inspect(model, x, labels=y)` runs a module or any callable once, passing on all that follows
    it, and leaves the model as it was. `inspect(loss)` reads the graph behind a tensor, or any nest
    of tensors, as it stands; `inspect(loss, model)` adds parameter and buffer names.
    """
    if callable(target):
        return Report(capture_call(target, args, kwargs))
    if kwargs or len(args) > 1 or (args and not isinstance(args[0], nn.Module)):
        raise TargetError(
            "Only a model may follow a tensor: write inspect(loss, model),"
            " or put the model first to run it, as in inspect(model, x)."
        )
    return Report(capture_tensors(target, *args))


def profile(target: Any, /, *args: Any, **kwargs: Any) -> Report:
    """As `inspect`, and also run backward, for the true peak and a timeline.

    Backward starts from a scalar output, its `.loss` or its `["loss"]`. The model and its
    gradients are left as they were.
    """
    return Report(capture_step(target, args, kwargs))


def estimate(target: Any, /, *args: Any, **kwargs: Any) -> Report:
    """As `inspect`, from fake tensors: no memory for weights or activations, and no arithmetic.

    The model and its inputs may be on the meta device.
    """
    # Fake tensors take a second to import, which the other ways need not pay.
    from inspector.capture.estimating import capture_estimate

    return Report(capture_estimate(target, args, kwargs))


class Recording:
    """What `record` returns. Its `report` is ready when the block ends, even in an exception."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None
        self._report: Report | None = None

    def __enter__(self) -> "Recording":
        if self._recorder is not None:
            raise InspectorError("This recording is already running: call record() for another.")
        recorder, self._report = Recorder(), None
        recorder.start(sys._getframe(1).f_back)
        self._recorder = recorder
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._recorder
        recorder, self._recorder = self._recorder, None
        recorder.stop(failed=kind is not None)
        if graph := recorder.graph:
            leftover = recorder.leftover
            self._report = Report(graph, advise(graph, leftover) if leftover else None)

    @property
    def report(self) -> Report:
        if self._recorder is not None:
            raise InspectorError("The recording is still running: read its report after the block.")
        if self._report is None:
            raise InspectorError(
                "The block left no autograd graph: run the forward pass inside it with gradients"
                " on and something trainable, and keep its result in a variable or call backward."
            )
        return self._report


def record() -> Recording:
    """Watch a block of your own code: `with record() as recording`, then `recording.report`.

    Backward may run inside. The report is of the graph just before it: the largest, if there are
    several. After an exception it is of the graph so far, and marked partial.
    """
    return Recording()
