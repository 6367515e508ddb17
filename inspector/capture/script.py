"""Capturing one step of an unmodified script, and stopping it there."""

import importlib.util
import multiprocessing
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn
from weakref import ReferenceType, ref

import msgspec
from torch import Tensor

from inspector.capture import ops
from inspector.capture.assemble import assemble
from inspector.capture.internals import next_sequence_number, unobserved
from inspector.capture.ledger import Origin
from inspector.capture.notes import Notes
from inspector.capture.observer import Observer
from inspector.capture.recorder import live_nodes
from inspector.capture.search import census
from inspector.capture.tensors import base_of
from inspector.capture.walk import Walk, nodes_of
from inspector.errors import InspectorError
from inspector.graph.collector import collector_paused
from inspector.graph.model import Graph


class ScriptFailed(Exception):
    """The script raised its `__cause__` before the step asked for."""

    def __init__(self, graph: Graph | None) -> None:
        self.graph = graph
        """The graph so far, if there was one."""


def capture_script(
    target: str, args: list[str], *, is_module: bool, step: int, finish: Callable[[Graph], NoReturn]
) -> NoReturn:
    """Run a file or module as `python` would, and call `finish` at its `step`-th backward pass.

    That should end in `leave`. The script could catch an exception, or save untrained weights
    over a checkpoint on its way out.
    """
    with ExitStack() as as_main:
        as_main.enter_context(_as_main(target, args, is_module))
        if not (_can_import(target) if is_module else Path(target).exists()):
            raise InspectorError(f"There is no {'module' if is_module else 'file'} {target}.")

        def at_step(graph: Graph) -> NoReturn:
            as_main.close()
            finish(graph)

        observer = _StepObserver(step, sys._getframe(), at_step)
        try:
            with observer:
                if is_module:
                    runpy.run_module(target, run_name="__main__", alter_sys=True)
                else:
                    runpy.run_path(target, run_name="__main__")
        except (Exception, SystemExit) as error:
            if not isinstance(error, SystemExit) or error.code:
                raise ScriptFailed(observer.graph_so_far()) from error
    raise InspectorError(
        f"{target} ended after {observer.steps} backward passes: ask for an earlier step."
        if observer.steps
        else f"{target} never ran backward on its main thread: run the script that trains."
    )


def leave(status: int) -> NoReturn:
    """End the process and its data loaders' workers, and run no more of the script's code."""
    try:
        sys.stdout.flush()
        for worker in multiprocessing.active_children():
            worker.terminate()
    finally:
        os._exit(status)


def _can_import(name: str) -> bool:
    """Asks only for the top package, since finding the rest would run it."""
    package = name.partition(".")[0]
    return bool(package) and importlib.util.find_spec(package) is not None


@contextmanager
def _as_main(target: str, args: list[str], is_module: bool) -> Iterator[None]:
    argv, path, streams = sys.argv, sys.path.copy(), (sys.stdout, sys.stderr)
    sys.argv = [target, *args]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(target).resolve().parent))
    try:
        yield
    finally:
        sys.argv, sys.path[:], (sys.stdout, sys.stderr) = argv, path, streams


class _StepObserver(Observer):
    """A script does not say where a step begins. So the notes start afresh at each outermost
    module call, or op outside any module, at which no graph awaits its backward pass."""

    def __init__(
        self, last_step: int, boundary: FrameType, finish: Callable[[Graph], NoReturn]
    ) -> None:
        super().__init__(Notes(), boundary, None, self._count_step)
        self.steps = 0
        self._last_step, self._boundary, self._finish = last_step, boundary, finish
        self._histories: list[ReferenceType[Tensor]] = []
        self._next_number = next_sequence_number()
        """Where it has moved on unseen, compiled code or a custom Function made a node."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with unobserved():
            self._restart_between_steps(sys._getframe(1))
        before, steps = next_sequence_number(), self.steps
        result = super().__torch_function__(func, types, args, kwargs)
        if before == self._next_number or self.steps > steps:
            self._next_number = next_sequence_number()
        with unobserved():
            made = ops.tensors_in(result)
            self._histories += [ref(t) for t in made if base_of(t).grad_fn is not None]
        return result

    def enter_compiled(self, caller: FrameType) -> None:
        with unobserved():
            self._restart_between_steps(caller)
        super().enter_compiled(caller)

    def graph_so_far(self) -> Graph | None:
        with unobserved():
            roots = live_nodes(self._notes)
            return msgspec.structs.replace(self._graph(roots), partial=True) if roots else None

    def _restart_between_steps(self, frame: FrameType) -> None:
        while self._histories and self._histories[-1]() is None:
            self._histories.pop()
        notes = self._notes
        if self._histories or not notes.calls or next_sequence_number() != self._next_number:
            return
        visits, calls = len(notes.visits), len(notes.calls)
        scope = self._stack.locate(frame)
        visit, region = scope.module_call, scope.within
        while visit is not None and visit >= visits:
            visit = notes.visits[visit].scope.module_call
        if visit is None and (region is None or region >= calls):
            self.restart(Notes(notes.sources), self._boundary)

    def _count_step(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        self.steps += 1
        if self.steps == self._last_step:
            self._finish(msgspec.structs.replace(self._graph(nodes_of(roots)), at_backward=True))
        spent = set(Walk(nodes_of(roots), Notes()).nodes)
        alive = [tensor for history in self._histories if (tensor := history()) is not None]
        self._histories = [ref(t) for t in alive if base_of(t).grad_fn not in spent]

    def _graph(self, roots: list[Any]) -> Graph:
        notes = self._notes
        with collector_paused():
            notes.know(census().modules)
            walk = Walk(roots, notes)
            notes.earlier.update(e.number for e in walk.entries if e.number < notes.first_number)
            first = _first_call(walk, notes)
            for note in notes.ledger.notes:
                if note.call is not None and note.call < first:
                    note.origin = Origin.BEFORE
            return assemble(walk, notes, None, None)


def _first_call(walk: Walk, notes: Notes) -> int:
    """Where the step begins: at its first node, or on entering the outermost module around that.
    What comes before is the loading of a batch."""

    def outermost(call: int) -> int | None:
        visit = notes.calls[call].module_call
        while visit is not None and (parent := notes.visits[visit].scope.module_call) is not None:
            visit = parent
        return visit

    first = min((entry.call.id for entry in walk.entries if entry.call), default=0)
    if first and (visit := outermost(first)) is not None:
        while first and outermost(first - 1) == visit:
            first -= 1
    return first
