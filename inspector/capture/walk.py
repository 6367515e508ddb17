"""One pass over a live graph, which leaves entries that hold no tensor and no node."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import msgspec
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import compiled, patches
from inspector.capture.internals import BackwardNode
from inspector.capture.ledger import Note, Origin
from inspector.capture.notes import Notes
from inspector.capture.slots import NodeReader, Slot, held_by, node_name, wrapped_name
from inspector.capture.tensors import base_of, dtype_name, parts
from inspector.graph.model import Call, Output, Shape, State, Value
from inspector.graph.totals import only_freed

_LEAF = 2**64 - 1
"""The sequence number of every node that accumulates a gradient."""


class Held(msgspec.Struct, gc=False):
    """One storage of one slot."""

    name: str
    state: State
    note: Note | None = None
    shape: Shape | None = None
    strides: Shape | None = None
    dtype: str | None = None
    nbytes: int = 0
    producer: Any = None
    """A node until the walk ends, then that node's id."""
    saved_version: int | None = None
    is_leaf: bool = False
    """A tensor that requires grad and has no history."""


class Entry(msgspec.Struct, gc=False, eq=False):
    number: int
    name: str
    edges: Any
    """`next_functions` until the walk ends, then node ids."""
    held: list[Held]
    hooks: list[int]
    values: dict[str, Value]
    outputs: tuple[Output, ...]
    call: Call | None
    wraps: str | None = None
    makers: dict[str, compiled.Maker] | None = None
    id: int = -1


class Walk:
    """The nodes that `roots` keep alive, in the order that forward made them."""

    def __init__(self, roots: Iterable[BackwardNode], notes: Notes) -> None:
        patches.catch_up()
        self._notes = notes
        self._reader = NodeReader()
        self._closures: dict[int, list[Held]] = {}
        roots = list(dict.fromkeys(roots))
        self._pending = roots.copy()
        # Holding the nodes also stops Python from reusing their ids.
        found: dict[BackwardNode, Entry] = {}
        while self._pending:
            node = self._pending.pop()
            if node is not None and node not in found:
                found[node] = self._read(node)
        self.entries = _in_forward_order(found)
        self._link(found)
        used = {node for entry in self.entries for node in entry.edges} if len(roots) > 1 else ()
        self.roots = tuple(found[root].id for root in roots if found[root].id not in used)
        self.nodes = sorted(found, key=lambda node: found[node].id)
        """The live nodes, by id. Clear this to let the graph go."""
        del self._reader, self._closures

    def is_freed(self) -> bool:
        return only_freed(held for entry in self.entries for held in entry.held)

    def _read(self, node: BackwardNode) -> Entry:
        notes, reader = self._notes, self._reader
        number, name, edges = node._sequence_nr(), node_name(node), node.next_functions
        self._pending += [edge[0] for edge in edges]
        call = notes.call_of(number, name)
        is_wrapper = name == "CopySlices"
        slots, hooks = reader.slots(
            node, notes.watched.get(call.id) if is_wrapper and call else None
        )
        if notes.hooks:
            for hook in notes.hooks.get(number, ()):
                slots += held_by(hook(), "hook")
        for key in hooks:
            if key not in self._closures:
                self._closures[key] = self._hold(reader.closures[key], None)
        held = self._hold(slots, node) if slots else []
        entry = Entry(
            number, name, edges, held, hooks, reader.values(node), reader.outputs(node), call
        )
        if is_wrapper:
            entry.wraps = wrapped_name(node)
        elif isinstance(node, BackwardCFunction):
            entry.makers = compiled.makers(node)
        return entry

    def _hold(self, slots: list[Slot], node: BackwardNode) -> list[Held]:
        held = []
        for name, state, tensor, version in slots:
            if tensor is None:
                held.append(Held(name, state))
                continue
            base = base_of(tensor)
            # A saved tensor keeps its own history alive, even where no gradient flows into it.
            producer = base.grad_fn
            if producer is not None:
                self._pending.append(producer)
            elif state != "packed" and name.startswith(("result", "output")):
                producer = node
            is_leaf = producer is None and base.requires_grad
            for suffix, part, memory in parts(tensor):
                note = self._notes.ledger.note(part, memory, Origin.SAVED)
                note.nbytes = memory.nbytes()
                layout = tuple(part.shape), _strides(part), dtype_name(part.dtype), part.nbytes
                held.append(Held(name + suffix, state, note, *layout, producer, version, is_leaf))
        return held

    def _link(self, found: dict[BackwardNode, Entry]) -> None:
        for entry in self.entries:
            entry.edges = tuple([node and found[node].id for node, _ in entry.edges])
            for key in entry.hooks:
                # Listed on the first node under the hook, which is the last to let go of it.
                entry.held += self._closures.pop(key, ())
            for held in entry.held:
                if held.producer is not None:
                    held.producer = found[held.producer].id


def nodes_of(roots: Iterable[Any]) -> list[BackwardNode]:
    """The nodes behind tensors and gradient edges."""
    nodes = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return [node for node in nodes if node is not None]


def _strides(tensor: Tensor) -> Shape | None:
    return None if tensor.is_mkldnn else tensor.stride()


def _in_forward_order(found: dict[BackwardNode, Entry]) -> list[Entry]:
    ordered: list[Entry] = []
    for entry in sorted(found.values(), key=attrgetter("number")):
        for node, _ in entry.edges:
            if node is not None and (leaf := found[node]).number == _LEAF and leaf.id < 0:
                leaf.id = len(ordered)
                ordered.append(leaf)
        if entry.id < 0:
            entry.id = len(ordered)
            ordered.append(entry)
    return ordered
