"""Capturing the largest graph that a block of the user's own code builds."""

from types import FrameType
from typing import Any

import msgspec

from inspector.capture import age
from inspector.capture.assemble import assemble, lingering
from inspector.capture.internals import BackwardNode, next_sequence_number, unobserved
from inspector.capture.ledger import Note, Origin
from inspector.capture.notes import Notes
from inspector.capture.observer import Observer
from inspector.capture.search import census
from inspector.capture.tensors import base_of
from inspector.capture.walk import Walk, nodes_of
from inspector.graph.collector import collector_paused
from inspector.graph.model import Graph


class Recorder:
    """Unlike a `Run`, it undoes nothing: the block is the user's real work."""

    def __init__(self) -> None:
        self.graph: Graph | None = None
        self.leftover: Graph | None = None
        """What a block of several steps still holds of their graphs, if that is more than one."""
        self._nbytes = -1
        self._steps = 0

    def start(self, boundary: FrameType | None) -> None:
        """Watch this thread. Lines are looked for in the frames below `boundary`."""
        self._notes = Notes()
        with unobserved(), collector_paused():
            tensors, modules, _ = census()
            age.admit(self._notes, tensors)
            self._notes.know(modules)
        self._observer = Observer(self._notes, boundary, None, self._before_backward)
        self._observer.__enter__()

    def stop(self, failed: bool) -> None:
        self._observer.__exit__()
        try:
            with unobserved():
                if failed or not self._steps:
                    self._consider(live_nodes(self._notes))
                elif self._steps > 1:
                    self._read_leftover()
            if failed and self.graph:
                self.graph = msgspec.structs.replace(self.graph, partial=True)
        finally:
            del self._observer, self._notes

    def _before_backward(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        self._steps += accumulates
        self._consider(nodes_of(roots), at_backward=accumulates)

    def _consider(self, roots: list[BackwardNode], at_backward: bool = False) -> None:
        if not roots:
            return
        with collector_paused():
            walk = Walk(roots, self._notes)
            nbytes = sum(note.nbytes for note in walk.slots if self._settle(note))
            if nbytes > self._nbytes:
                graph = assemble(walk, self._notes, None, None)
                left = lingering(walk, self._notes)
                self.graph = msgspec.structs.replace(graph, lingering=left, at_backward=at_backward)
                self._nbytes = nbytes
            if at_backward:
                age.mark_as_earlier(self._notes, walk)

    def _read_leftover(self) -> None:
        with collector_paused():
            walk = Walk(live_nodes(self._notes), self._notes)
            if self.graph and len(walk.entries) > len(self.graph.nodes):
                self.leftover = assemble(walk, self._notes, None, None)

    @staticmethod
    def _settle(note: Note) -> bool:
        """Whether the block made it. The census saw all that is older, so any stranger is new."""
        if note.origin is Origin.OPERAND:
            note.origin = Origin.SAVED
        return note.origin is not Origin.BEFORE and not note.is_parameter


def live_nodes(notes: Notes) -> list[BackwardNode]:
    """The nodes of a run that some tensor still leads to, the latest first."""
    numbers = range(notes.first_number, next_sequence_number())
    with collector_paused():
        nodes = [base_of(t).grad_fn for t in census().tensors if t.requires_grad]
    made = [node for node in nodes if node is not None and node._sequence_nr() in numbers]
    return sorted(made, key=lambda node: -node._sequence_nr())
