"""Letting a deep graph be freed after Python has touched its nodes.

torch frees a graph in a loop, but from 2.13 it frees nodes that Python has seen by recursion, and
some ten thousand in a row overflow the stack. So every few hundred nodes, one holds its inputs a
second time through a relay, which lets go of them only once the stack has unwound.
"""

import threading
from collections.abc import Iterable

from inspector.capture.internals import LEAF_NUMBER, BackwardNode

STRETCH = 256
"""An edge needs a relay where its ends differ in their sequence number divided by this."""

_KEY = "inspector.relay"


class _Thread(threading.local):
    def __init__(self) -> None:
        self.waiting: list[object] = []
        self.is_freeing = False


class _Relay:
    # On the class, since a graph may outlive this module's globals when Python exits.
    thread = _Thread()

    def __init__(self, edges: object) -> None:
        self.edges = edges

    def __del__(self) -> None:
        thread = self.thread
        thread.waiting.append(vars(self).pop("edges"))
        if not thread.is_freeing:
            thread.is_freeing = True
            try:
                while thread.waiting:
                    thread.waiting.pop()
            finally:
                thread.is_freeing = False


def add_relay(node: BackwardNode, number: int, sources: Iterable[int]) -> None:
    """Call this for each node touched, with its sequence number and those of its inputs."""
    for source in sources:
        if source // STRETCH != number // STRETCH and source != LEAF_NUMBER:
            if _KEY not in node.metadata:
                node.metadata[_KEY] = _Relay(node.next_functions)
            return
