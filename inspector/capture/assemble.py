"""Joining a walk and the notes on its run into a frozen graph."""

from collections import defaultdict

from torch import nn

from inspector.capture.compiled import Maker
from inspector.capture.ledger import Note, Origin
from inspector.capture.names import Names, class_name, join
from inspector.capture.notes import Notes
from inspector.capture.tensors import dtype_name
from inspector.capture.walk import Entry, Held, Walk
from inspector.graph.model import Call, Graph, Kind, Node, SavedTensor, Source, Storage

_Holding = tuple[Entry, Held]


def assemble(walk: Walk, notes: Notes, model: nn.Module | None, title: str | None) -> Graph:
    return _Assembly(walk, notes, model).graph(title)


def lingering(walk: Walk, notes: Notes) -> tuple[int, ...]:
    """What the run made that is alive now, though not through the graph."""
    held = {held.note.id for entry in walk.entries for held in entry.held if held.note}
    return tuple(
        note.id
        for note in notes.ledger.notes
        if note.origin is Origin.RESULT and note.id not in held and note.memory() is not None
    )


class _Assembly:
    def __init__(self, walk: Walk, notes: Notes, model: nn.Module | None) -> None:
        self.walk, self.notes = walk, notes
        self.holdings: dict[int, list[_Holding]] = defaultdict(list)
        leaves = set()
        for entry in walk.entries:
            for held in entry.held:
                if held.note is not None:
                    self.holdings[held.note.id].append((entry, held))
                    if held.name.startswith("variable"):
                        leaves.add(held.note.id)
        self.names = Names(notes, model, leaves)
        self.module_calls = self.names.module_calls()
        self.known_paths = set(self.names.paths.values())
        self.devices = {
            device: str(device) for device in {note.device for note in notes.ledger.notes}
        }
        self.compute_devices = self._compute_devices()
        self.has_accelerator = bool(self.compute_devices - {"cpu"})

    def graph(self, title: str | None) -> Graph:
        storages = tuple(map(self._storage, self.notes.ledger.notes))
        top = self.names.top
        training = {call.training for call in self.module_calls}
        return Graph(
            title=title or (class_name(top) if top is not None else "graph"),
            nodes=tuple([self._node(entry, storages) for entry in self.walk.entries]),
            roots=self.walk.roots,
            storages=storages,
            calls=tuple(self.notes.calls),
            module_calls=self.module_calls,
            parameters=tuple(self.names.parameters),
            environment=self.notes.environment.describe(self.compute_devices, training),
            origin="observed" if self.notes.is_observed else "tensor",
        )

    def _compute_devices(self) -> set[str]:
        """Where the tensors that gradients flow through are."""
        if len(self.devices) < 2:
            return set(self.devices.values())
        return {
            self.devices[held.note.device]
            for holdings in self.holdings.values()
            for _, held in holdings
            if held.note and held.state != "packed" and (held.is_leaf or held.producer is not None)
        }

    def _node(self, entry: Entry, storages: tuple[Storage, ...]) -> Node:
        saved = tuple([_saved_tensor(held, storages) for held in entry.held]) if entry.held else ()
        call = entry.call
        if call is not None:
            place = self._module_of(call), call.source, call.id
        else:
            place = self._owner_of(entry, saved), None, None  # type: ignore[assignment]
        content = entry.name, entry.edges, saved, entry.values, entry.outputs
        return Node(entry.id, *content, *place, entry.number in self.notes.earlier, entry.wraps)

    def _module_of(self, call: Call) -> str:
        return "" if call.module_call is None else self.module_calls[call.module_call].path

    @staticmethod
    def _owner_of(entry: Entry, saved: tuple[SavedTensor, ...]) -> str:
        """A parameter's node belongs to the parameter's module."""
        storage = saved[0].storage if entry.name == "AccumulateGrad" and saved else None
        return (storage.name or "").rpartition(".")[0] if storage else ""

    def _storage(self, note: Note) -> Storage:
        holdings = self.holdings.get(note.id, ())
        named = self.names.storages.get(note.id)
        kind = named.kind if named else self._kind(note, holdings)
        op: str | None = None
        source: Source | None = None
        module = ""
        call = self._maker(note, holdings) if kind == "activation" else None
        if call is not None:
            op, source, module = call.op, call.source, self._module_of(call)
        if holdings and kind == "activation":
            entry, held = holdings[0]
            if entry.makers and held.name in entry.makers:
                op, source, module = self._compiled_maker(entry.makers[held.name], source, module)
            elif op is None and held.producer is not None:
                op = self.walk.entries[held.producer].name.partition("Backward")[0]
        return Storage(
            note.id,
            note.nbytes,
            self.devices[note.device],
            kind,
            note.shape,
            dtype_name(note.dtype),
            tuple(dict.fromkeys([entry.id for entry, _ in holdings])),
            named.name if named else None,
            op,
            source,
            module,
            call.id if call else None,
            self.has_accelerator and self._is_offloaded(note, holdings),
        )

    def _kind(self, note: Note, holdings: list[_Holding] | tuple[()]) -> Kind:
        if note.origin is Origin.RESULT:
            return "activation"
        if note.is_parameter:
            return "parameter"
        if self.notes.is_observed:
            return "activation" if note.origin is Origin.SAVED else "input"
        if any(held.producer is not None for _, held in holdings):
            return "activation"
        is_input = note.origin is Origin.BEFORE or any(held.is_leaf for _, held in holdings)
        return "input" if is_input else "unknown"

    def _maker(self, note: Note, holdings: list[_Holding] | tuple[()]) -> Call | None:
        if note.call is not None:
            return self.notes.calls[note.call]
        if note.origin is not Origin.SAVED or not holdings:
            return None
        # Never seen on its own, so it was made inside a call: its producer's, or its holder's.
        entry, held = holdings[0]
        return entry.call if held.producer is None else self.walk.entries[held.producer].call

    def _compiled_maker(
        self, maker: Maker, source: Source | None, module: str
    ) -> tuple[str, Source | None, str]:
        if maker.frame:
            source = self.notes.sources.at(*maker.frame)
        if maker.module and join(module, maker.module) in self.known_paths:
            module = join(module, maker.module)
        return maker.op, source, module

    def _is_offloaded(self, note: Note, holdings: list[_Holding] | tuple[()]) -> bool:
        is_packed = all(held.state == "packed" for _, held in holdings)
        return note.device.type == "cpu" and (is_packed or "cpu" not in self.compute_devices)


def _saved_tensor(held: Held, storages: tuple[Storage, ...]) -> SavedTensor:
    note = held.note
    if note is None:
        return SavedTensor(held.name, held.state)
    overwriter = None if held.saved_version is None else note.overwriter(held.saved_version)
    layout = held.shape, held.strides, held.dtype, held.nbytes
    return SavedTensor(held.name, held.state, storages[note.id], *layout, held.producer, overwriter)
