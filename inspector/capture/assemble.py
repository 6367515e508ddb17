"""Joining a walk and the notes on its run into a frozen graph."""

from collections.abc import Sequence

from torch import nn

from inspector.capture.compiled import Maker
from inspector.capture.ledger import Note, Origin
from inspector.capture.names import Names, class_name, join
from inspector.capture.notes import Notes
from inspector.capture.slots import Held
from inspector.capture.tensors import dtype_name
from inspector.capture.walk import Walk
from inspector.graph.model import Call, Graph, Kind, Node, SavedTensor, Source, Storage

Slots = Sequence[Held]

_BEFORE, _RESULT, _SAVED = Origin.BEFORE, Origin.RESULT, Origin.SAVED


def assemble(walk: Walk, notes: Notes, model: nn.Module | None, title: str | None) -> Graph:
    return _Assembly(walk, notes, model).graph(title)


def lingering(walk: Walk, notes: Notes) -> tuple[int, ...]:
    """What the run made that is alive now, though not through the graph."""
    return tuple(
        note.id
        for note in notes.ledger.notes
        if note.origin is _RESULT and note not in walk.slots and note.memory() is not None
    )


class _Assembly:
    def __init__(self, walk: Walk, notes: Notes, model: nn.Module | None) -> None:
        self.walk, self.notes, self.is_observed = walk, notes, notes.is_observed
        self.names = Names(notes, model, {held.note.id for held in walk.leaves if held.note})
        self.module_calls = self.names.module_calls()
        self.paths: dict[int | None, str] = {call.id: call.path for call in self.module_calls}
        self.paths[None] = ""
        self.known_paths = set(self.names.paths.values())
        self.devices = {each: str(each) for each in {note.device for note in notes.ledger.notes}}
        self.compute_devices = self._compute_devices()
        self.has_accelerator = bool(self.compute_devices - {"cpu"})

    def graph(self, title: str | None) -> Graph:
        storages = tuple([self._storage(note) for note in self.notes.ledger.notes])
        top = self.names.top
        training = {call.training for call in self.module_calls}
        return Graph(
            title=title or (class_name(top) if top is not None else "graph"),
            nodes=self._nodes(storages),
            roots=self.walk.roots,
            storages=storages,
            calls=tuple(self.notes.calls),
            module_calls=self.module_calls,
            parameters=tuple(self.names.parameters),
            environment=self.notes.environment.describe(self.compute_devices, training),
            origin="observed" if self.is_observed else "tensor",
        )

    def _compute_devices(self) -> set[str]:
        """Where the tensors that gradients flow through are."""
        if len(self.devices) < 2:
            return set(self.devices.values())
        return {
            self.devices[note.device]
            for note, slots in self.walk.slots.items()
            for held in slots
            if held.state != "packed" and (held.is_leaf or held.producer is not None)
        }

    def _nodes(self, storages: tuple[Storage, ...]) -> tuple[Node, ...]:
        nodes, paths, earlier = [], self.paths, self.notes.earlier
        for entry in self.walk.entries:
            saved = []
            for held in entry.held:
                note, version = held.note, held.saved_version
                shape, strides, dtype, nbytes = held.layout
                saved.append(
                    SavedTensor(
                        held.name,
                        held.state,
                        storages[note.id] if note else None,
                        shape,
                        strides,
                        dtype,
                        nbytes,
                        held.producer,
                        None if version is None or note is None else note.overwriter(version),
                    )
                )
            call = entry.call
            nodes.append(
                Node(
                    entry.id,
                    entry.name,
                    entry.edges,
                    tuple(saved),
                    entry.values,
                    entry.outputs,
                    paths[call.module_call] if call else _owner(saved[0]) if saved else "",
                    call.source if call else None,
                    call.id if call else None,
                    entry.number in earlier,
                    entry.wraps,
                )
            )
        return tuple(nodes)

    def _storage(self, note: Note) -> Storage:
        slots = self.walk.slots.get(note, ())
        name, kind = self.names.storages.get(note.id) or (None, self._kind(note, slots))
        op: str | None = None
        source: Source | None = None
        module, call = "", None
        if kind == "activation":
            if call := self._maker(note, slots):
                op, source, module = call.op, call.source, self.paths[call.module_call]
            if slots:
                first, makers = slots[0], self.walk.entries[slots[0].node].makers
                if makers and first.name in makers:
                    op, source, module = self._compiled_maker(makers[first.name], source, module)
                elif op is None and first.producer is not None:
                    op = self.walk.entries[first.producer].name.partition("Backward")[0]
        return Storage(
            note.id,
            note.nbytes,
            self.devices[note.device],
            kind,
            note.shape,
            dtype_name(note.dtype),
            (slots[0].node,) if len(slots) == 1 else tuple({held.node: 0 for held in slots}),
            name,
            op,
            source,
            module,
            call.id if call else None,
            self.has_accelerator and self._is_offloaded(note, slots),
        )

    def _kind(self, note: Note, slots: Slots) -> Kind:
        if note.origin is _RESULT:
            return "activation"
        if note.is_parameter:
            return "parameter"
        if self.is_observed:
            return "activation" if note.origin is _SAVED else "input"
        is_input = note.origin is _BEFORE
        for held in slots:
            if held.producer is not None:
                return "activation"
            is_input |= held.is_leaf
        return "input" if is_input else "unknown"

    def _maker(self, note: Note, slots: Slots) -> Call | None:
        if note.call is not None:
            return self.notes.calls[note.call]
        if note.origin is not _SAVED or not slots:
            return None
        # Never seen on its own, so it was made inside a call: its producer's, or its holder's.
        first = slots[0]
        return self.walk.entries[first.node if first.producer is None else first.producer].call

    def _compiled_maker(
        self, maker: Maker, source: Source | None, module: str
    ) -> tuple[str, Source | None, str]:
        if maker.frame:
            source = self.notes.sources.at(*maker.frame)
        if maker.module and join(module, maker.module) in self.known_paths:
            module = join(module, maker.module)
        return maker.op, source, module

    def _is_offloaded(self, note: Note, slots: Slots) -> bool:
        is_packed = all(held.state == "packed" for held in slots)
        return note.device.type == "cpu" and (is_packed or "cpu" not in self.compute_devices)


def _owner(saved: SavedTensor) -> str:
    """A parameter's node belongs to the parameter's module."""
    name = saved.storage and saved.storage.name
    return name.rpartition(".")[0] if name and saved.name.startswith("variable") else ""
