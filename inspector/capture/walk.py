"""One pass over a live graph, which leaves entries that hold no tensor and no node."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import compiled, patches
from inspector.capture.attributes import node_name, outputs_of, values_of
from inspector.capture.freeing import STRETCH, add_relay
from inspector.capture.internals import LEAF_NUMBER, BackwardNode
from inspector.capture.ledger import Note
from inspector.capture.notes import Notes
from inspector.capture.slots import Held, SlotReader
from inspector.graph.model import Call, Output, Value
from inspector.graph.totals import only_freed


class Entry(msgspec.Struct, gc=False, eq=False):
    number: int
    name: str
    edges: Any
    """`next_functions` until the walk ends, then node ids."""
    held: list[Held]
    values: dict[str, Value]
    outputs: tuple[Output, ...]
    call: Call | None = None
    wraps: str | None = None
    makers: dict[str, compiled.Maker] | None = None
    id: int = -1


class Walk:
    """The nodes that `roots` keep alive, in the order that forward made them."""

    def __init__(self, roots: Iterable[BackwardNode], notes: Notes) -> None:
        patches.catch_up()
        roots = list(dict.fromkeys(roots))
        reader = SlotReader(notes.ledger)
        # Holding the nodes also stops Python from reusing their ids.
        found: dict[BackwardNode, Entry] = {}
        pending = roots
        while pending:
            known = len(reader.with_history)
            for kind, edges in _reachable(pending, found).items():
                found.update(zip(edges, _entries(kind, edges, reader, notes), strict=True))
            pending = [h.producer for h in reader.with_history[known:] if h.producer not in found]
        self.nodes = _number_in_forward_order(found)
        """The live nodes, by id. Clear this to let the graph go."""
        self.entries = list(map(found.__getitem__, self.nodes))
        if len(found) > 4 * STRETCH:
            self._add_relays()
        for held in reader.with_history:
            held.producer = found[held.producer].id
        # A closure is listed on the first node under its hook, which is the last to let go of it.
        for node, key in sorted([(found[node].id, key) for node, key in reader.hooks]):
            self.entries[node].held += reader.closures.pop(key, ())
        self.slots: dict[Note, list[Held]] = {}
        """The slots that hold each storage, in order."""
        for entry in self.entries:
            for held in entry.held:
                held.node = entry.id
                if held.note is not None:
                    self.slots.setdefault(held.note, []).append(held)
        used = {node for entry in self.entries for node in entry.edges} if len(roots) > 1 else ()
        self.roots = tuple(found[root].id for root in roots if found[root].id not in used)

    @property
    def leaves(self) -> list[Held]:
        """The slots of the tensors whose gradient is accumulated."""
        return [
            held for entry in self.entries if entry.number == LEAF_NUMBER for held in entry.held
        ]

    def is_freed(self) -> bool:
        return only_freed(held for entry in self.entries for held in entry.held)

    def _add_relays(self) -> None:
        numbers = [entry.number for entry in self.entries]
        for node, entry in zip(self.nodes, self.entries, strict=True):
            sources = [numbers[edge] for edge in entry.edges if edge is not None]
            add_relay(node, entry.number, sources)


def nodes_of(roots: Iterable[Any]) -> list[BackwardNode]:
    """The nodes behind tensors and gradient edges."""
    nodes = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return [node for node in nodes if node is not None]


def _reachable(
    start: list[BackwardNode], found: dict[BackwardNode, Entry]
) -> dict[type, dict[BackwardNode, Any]]:
    """The edges of each node that is not yet found, by the node's class."""
    classes: dict[type, dict[BackwardNode, Any]] = defaultdict(dict)
    queue = [(node, 0) for node in start]
    for node, _ in queue:
        if node is not None and node not in found and node not in (edges := classes[type(node)]):
            edges[node] = following = node.next_functions
            queue += following
    return classes


def _entries(
    kind: type, edges: dict[BackwardNode, Any], reader: SlotReader, notes: Notes
) -> list[Entry]:
    """Nodes of one class are read together, which is several times faster than one by one."""
    nodes, name = list(edges), kind.__name__
    numbers = [node._sequence_nr() for node in nodes]
    names = list(map(node_name, nodes)) if name == "CppFunction" else [name] * len(nodes)
    lists: list[list[Held]] = [[] for _ in nodes]
    reader.read_nodes(kind, nodes, lists)
    columns = numbers, names, edges.values(), lists, values_of(kind, nodes), outputs_of(nodes)
    entries = list(map(Entry, *columns, notes.calls_of(numbers, name)))
    if name == "CopySlices":
        for node, entry in zip(nodes, entries, strict=True):
            watched = notes.watched.get(entry.call.id) if entry.call else None
            reader.read_view_write(node, watched, entry.held)
            inner = getattr(node, "_wrapped_node", None)
            entry.wraps = inner and node_name(inner)
    elif issubclass(kind, BackwardCFunction):
        for node, entry in zip(nodes, entries, strict=True):
            entry.makers = compiled.makers(node)
    for entry in entries if notes.hooks else ():
        for hook in notes.hooks.get(entry.number, ()):
            reader.read_object(hook(), entry.held, "hook")
    return entries


def _number_in_forward_order(found: dict[BackwardNode, Entry]) -> list[BackwardNode]:
    """Give each entry its id, each leaf just before its first user, and turn edges into ids."""
    ordered: list[BackwardNode] = []
    looking_ahead = []
    for node, entry in sorted(found.items(), key=lambda pair: pair[1].number):
        inputs = []
        for source, _ in entry.edges:
            if source is not None and (earlier := found[source]).id < 0:
                if earlier.number == LEAF_NUMBER:
                    earlier.id = len(ordered)
                    ordered.append(source)
                else:  # A write to a view, or another thread, may number nodes out of order.
                    looking_ahead.append((entry, entry.edges))
            inputs.append(source and earlier.id)
        entry.edges = tuple(inputs)
        if entry.id < 0:
            entry.id = len(ordered)
            ordered.append(node)
    for entry, edges in looking_ahead:
        entry.edges = tuple([source and found[source].id for source, _ in edges])
    return ordered
