"""What the allocators really hand out, as they report it to torch's profiler.

This sees the scratch memory inside kernels, on CPU and GPU alike, and resets no statistic.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import torch
from torch.autograd.profiler import record_function

from inspector.capture import internals
from inspector.capture.timeline import Block, Change, History, Role
from inspector.errors import InspectorError
from inspector.graph.collector import collector_paused

_LABEL = "inspector.label"
_RUNNING_A_NODE = "autograd::engine::evaluate_function"


class Allocations(History):
    """`with Allocations() as seen`. What it saw is there once the block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._labels: list[tuple[Role, list[int]]] = []

    def __enter__(self) -> "Allocations":
        if internals.is_profiling():
            raise InspectorError(
                "Measuring the peak needs torch's profiler, which is already running:"
                " do this outside the profiler's block."
            )
        internals.start_memory_profiler()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with collector_paused():
            results = internals.stop_memory_profiler()
            if kind is None:
                self._replay(sorted(_events(results.experimental_event_tree()), key=itemgetter(0)))

    def label(self, role: Role, storages: Iterable[torch.UntypedStorage]) -> None:
        with record_function(_LABEL):
            self._labels.append((role, [storage.data_ptr() for storage in storages]))

    def _replay(self, events: list[tuple[int, Any, int]]) -> None:
        alive: dict[int, Block] = {}
        labels = iter(self._labels)
        for _, allocation, number in events:
            if allocation is None:
                role, addresses = next(labels)
                self._assign(role, map(alive.get, addresses))
            elif allocation.alloc_size > 0:
                block = Block(allocation.alloc_size, allocation.device.type == "cpu")
                alive[allocation.ptr] = block
                self.changes.append(Change(block, +1, number))
            elif allocation.ptr in alive:
                self.changes.append(Change(alive.pop(allocation.ptr), -1, number))


def _events(roots: list[Any]) -> Iterator[tuple[int, Any, int]]:
    """Each allocation, or None for a label, between its time and its node's sequence number."""
    pending = [(root, -1, False) for root in reversed(roots)]
    while pending:
        event, number, is_in_node = pending.pop()
        name = event.name
        if name == "[memory]":
            yield event.start_time_ns, event.extra_fields, number
        elif name == _LABEL:
            yield event.start_time_ns, None, number
        elif children := event.children:
            # What a backward node recomputes has numbers of its own, which are in no graph.
            if not is_in_node:
                own = getattr(event.extra_fields, "sequence_number", -1)
                number, is_in_node = own if own >= 0 else number, name.startswith(_RUNNING_A_NODE)
            pending += [(child, number, is_in_node) for child in reversed(children)]
