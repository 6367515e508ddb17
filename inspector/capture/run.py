"""Capturing the graph of one call, or the graph behind tensors that already exist."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import unwrap
from types import FunctionType
from typing import Any

import msgspec
from torch import Tensor, nn

from inspector.capture import age, targets
from inspector.capture.assemble import assemble, lingering
from inspector.capture.internals import unobserved
from inspector.capture.names import class_name
from inspector.capture.notes import Notes
from inspector.capture.observer import Observer
from inspector.capture.search import Found, search
from inspector.capture.state import Guard
from inspector.capture.walk import Walk, nodes_of
from inspector.errors import InspectorError
from inspector.graph.collector import collector_paused
from inspector.graph.model import Graph

_NEARBY = 5_000
"""How many objects around the target are searched for models and older tensors."""


def capture_tensors(nest: object, model: nn.Module | None = None) -> Graph:
    with unobserved(), collector_paused():
        roots = nodes_of(targets.tensors_of(nest))
        if not roots:
            raise targets.no_graph(nest, [] if model is None else [model], was_run=False)
        notes = Notes()
        return assemble(Walk(roots, notes), notes, model, None)


def capture_call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    """Run `target` once and leave everything as it was."""
    run = Run(target, args, kwargs)
    with ExitStack() as after_forward:
        with run.guarded():
            output = run.forward()
            after_forward.enter_context(collector_paused())
            run.read(output)
            del output
        graph = run.graph()
        del run  # Now, so that the collector never visits its notes.
    return graph


def nearby(*things: object) -> Found:
    """The models and tensors that a call of these things is likely to use."""
    return search(things, _NEARBY + len(things), named_globals=True)


@contextmanager
def preserved(*things: object) -> Iterator[Guard]:
    """Undo what the block does to the generators, and to what a callable and its arguments hold."""
    with Guard() as guard:
        with unobserved():
            for module in nearby(*things).modules:
                guard.keep_module(module)
            guard.keep_objects_of(*things)
        yield guard


class Run:
    """One observed call, in steps: `forward` and `read` inside `guarded`, then `graph`."""

    def __init__(
        self, target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        targets.require_callable(target)
        self.target, self.args, self.kwargs = target, args, kwargs
        plain = unwrap(target) if isinstance(target, FunctionType) else target
        owner = getattr(plain, "__self__", plain)
        self.model = owner if isinstance(owner, nn.Module) else None
        self.notes = Notes()
        self.guard = Guard()
        self.walk: Walk | None = None
        self._ran_backward = False
        self._lingering: tuple[int, ...] = ()
        self._lifetimes: age.LifetimeTest | None = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        with self.guard:
            self._look_around()
            yield

    def forward(self) -> Any:
        with Observer(self.notes, sys._getframe(), self.guard, self._before_backward):
            return self.target(*self.args, **self.kwargs)

    def read(self, output: object) -> list[Any]:
        """Walk the graph behind `output`, and return its live nodes by id."""
        with unobserved(), collector_paused():
            roots = nodes_of(targets.tensors_of(output))
            nodes = self._walk(roots) if roots else []
            if self.walk is None:
                known = (reference() for reference in self.notes.known_modules)
                raise targets.no_graph(output, [m for m in known if m is not None], was_run=True)
            return nodes

    def start_of_backward(self, output: object) -> tuple[Tensor, list[Tensor]]:
        """`read`, for a run that goes on to backward: its loss, and the leaves that it reaches."""
        if self._ran_backward:
            raise InspectorError("The call ran backward itself: return the loss, and leave it out.")
        leaves = _leaves(self.read(output))
        assert self.walk
        for entry in self.walk.entries:
            if entry.held and entry.number in self.notes.earlier:
                raise InspectorError(
                    f"Backward would free a graph from before this call, at its {entry.name}:"
                    " detach() the state that the model or function carries over."
                )
        return targets.scalar_loss(output), leaves

    def graph(self) -> Graph:
        assert self.walk and self._lifetimes
        self._lifetimes.settle()
        with unobserved(), collector_paused():
            graph = assemble(self.walk, self.notes, self.model, self._title())
        return msgspec.structs.replace(graph, lingering=self._lingering)

    def _look_around(self) -> None:
        with unobserved(), collector_paused():
            tensors, modules, _ = nearby(self.target, *self.args, *self.kwargs.values())
            self.guard.keep_objects_of(self.target, *self.args, *self.kwargs.values())
            self.notes.know(modules)
            self.notes.given_modules.update(map(id, modules))
            for module in modules:
                self.guard.keep_module(module)
            age.admit(self.notes, [*tensors, *self.guard.histories])

    def _walk(self, roots: list[Any]) -> list[Any]:
        walk = Walk(roots, self.notes)
        # A call that ran its own backward returns a freed graph. Keep the one seen before that.
        if self.walk is None or not walk.is_freed():
            self.walk, self._lifetimes = walk, age.LifetimeTest(walk)
            self._lingering = lingering(walk, self.notes)
        nodes, walk.nodes = walk.nodes, []
        return nodes

    def _before_backward(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        if accumulates:
            self._ran_backward = True
            with collector_paused():
                nodes = self._walk(nodes_of(roots))
            self.guard.set_gradients_aside(_leaves(nodes))

    def _title(self) -> str | None:
        if self.model is not None:
            return class_name(self.model)
        name = getattr(self.target, "__name__", type(self.target).__name__)
        return None if name == "<lambda>" else name


def _leaves(nodes: list[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if hasattr(node, "variable")]
