"""Sums over a graph. Each storage counts once, so every breakdown adds up to the same total."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Protocol, TypeVar

from inspector.graph.model import Graph, Moment, Node, State, Storage

Key = TypeVar("Key", bound=Hashable)

_KEPT_AFTER_BACKWARD = ("variable", "ctx.", "hook[")


def is_cost(storage: Storage) -> bool:
    """Whether the graph keeps this storage and the run, not its caller, paid for it."""
    return bool(storage.holders) and storage.kind in ("activation", "unknown")


def counted(graph: Graph) -> list[Storage]:
    """The storages that make up `activation_bytes`."""
    return [storage for storage in graph.storages if is_cost(storage) and not storage.offloaded]


def activation_bytes(graph: Graph) -> int:
    return sum(storage.nbytes for storage in counted(graph))


def unknown_bytes(graph: Graph) -> int:
    """The part of `activation_bytes` that may be inputs, because no run was observed."""
    return sum(storage.nbytes for storage in counted(graph) if storage.kind == "unknown")


def lingering_bytes(graph: Graph) -> int:
    return sum(graph.storages[storage].nbytes for storage in graph.lingering)


def bytes_by_device(graph: Graph) -> dict[str, int]:
    """Unlike the other sums, this includes offloaded copies."""
    totals: Counter[str] = Counter()
    for storage in filter(is_cost, graph.storages):
        totals[storage.device] += storage.nbytes
    return dict(totals.most_common())


def bytes_by(graph: Graph, key: Callable[[Node], Key]) -> dict[Key, int]:
    """`activation_bytes` split by a property of the node charged, largest first."""
    totals: Counter[Key] = Counter()
    for storage in counted(graph):
        totals[key(graph.nodes[storage.holders[0]])] += storage.nbytes
    return dict(totals.most_common())


def is_lower_bound(graph: Graph) -> bool:
    """Whether some node keeps what cannot be seen, so that totals mean "at least"."""
    return any(saved.state == "opaque" for node in graph.nodes for saved in node.saved)


def is_freed(graph: Graph) -> bool:
    """Whether backward has already released every tensor that torch's own slots kept."""
    return only_freed(saved for node in graph.nodes for saved in node.saved)


class _Slot(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def state(self) -> State: ...


def only_freed(slots: Iterable[_Slot]) -> bool:
    states = {slot.state for slot in slots if not slot.name.startswith(_KEPT_AFTER_BACKWARD)}
    return "freed" in states and states <= {"freed", "empty", "opaque"}


def peak(graph: Graph) -> Moment | None:
    return max(graph.timeline, key=lambda moment: moment.nbytes, default=None)
