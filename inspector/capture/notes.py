"""All that is known about a run apart from its graph. Empty for a graph that nobody watched."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any
from weakref import ReferenceType, ref

import msgspec
from torch import nn

from inspector.capture.environment import Environment
from inspector.capture.ledger import Ledger
from inspector.capture.sources import Sources
from inspector.capture.stack import Scope
from inspector.capture.view_writes import Watched
from inspector.graph.model import Call

NO_NODES = -1


class ModuleVisit(msgspec.Struct, gc=False):
    """A module call whose path is not known yet: that depends on what else the run calls."""

    module: nn.Module
    inputs: tuple[int, ...]
    scope: Scope
    training: bool


class Notes:
    def __init__(self, sources: Sources | None = None) -> None:
        self.ledger = Ledger()
        self.environment = Environment()
        self.sources = sources or Sources()
        self.calls: list[Call] = []
        self.visits: list[ModuleVisit] = []
        self.known_modules: list[ReferenceType[nn.Module]] = []
        self.given_modules: set[int] = set()
        """The ids of those among them that the user handed over or named."""
        self.earlier: set[int] = set()
        """The sequence numbers of nodes that were there before the run."""
        self.watched: dict[int, Watched] = {}
        """By call: what its write to a view saved."""
        self.hooks: dict[int, list[ReferenceType[Any]]] = {}
        """By sequence number: the hooks that the run registered on that node's outputs."""
        self.first_number = NO_NODES
        """The sequence number of the run's first node."""
        self._starts: list[int] = []
        self._ends: list[int] = []

    @property
    def is_observed(self) -> bool:
        return self.first_number != NO_NODES

    @property
    def next_unclaimed(self) -> int:
        return self._ends[-1] if self._ends else self.first_number

    def know(self, modules: Iterable[nn.Module]) -> None:
        """These may own the modules that the run calls, and so give them their names."""
        self.known_modules += map(ref, modules)

    def add_call(self, call: Call, start: int, end: int) -> None:
        """Add a call that made the nodes numbered from `start` up to `end`."""
        self.calls.append(call)
        self._starts.append(start)
        self._ends.append(end)

    def calls_of(self, numbers: list[int], name: str) -> list[Call | None]:
        """The call that made each of these nodes of one class, where it was seen."""
        found: list[Call | None] = [None] * len(numbers)
        calls, starts, ends, first = self.calls, self._starts, self._ends, self.first_number
        for place, number in enumerate(numbers if calls else ()):
            if first <= number < ends[-1]:
                index = bisect_right(ends, number)
                # A custom Function is noticed at its first op, by when its node exists.
                if starts[index] <= number or name == f"{calls[index].op}Backward":
                    found[place] = calls[index]
        return found
