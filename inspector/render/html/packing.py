"""A graph as the browser reads it: tables of distinct forms, and columns of small numbers.

The steps of a loop share their forms and have equal distances to their inputs, so a long graph
compresses to almost nothing. `viewer/src/types.d.ts` describes each field.
"""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from inspector.graph import totals
from inspector.graph.folding import Group, role, short_name
from inspector.graph.kept import kept, op_of
from inspector.graph.model import Graph, Node, SavedTensor, Source, Storage

Json = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)

_NEAR = 1000


class Numbering(dict[Key, int], Generic[Key]):
    """Gives each new key the next number."""

    def __missing__(self, key: Key) -> int:
        return self.setdefault(key, len(self))


class Sources:
    """The distinct source lines. Everything else refers to one by its number."""

    def __init__(self) -> None:
        self.table: list[Json] = []
        self._numbers: dict[Source | None, int | None] = {None: None}

    def __call__(self, source: Source | None) -> int | None:
        if source and source not in self._numbers:
            self.table.append({**msgspec.structs.asdict(source), "caller": self(source.caller)})
            self._numbers[source] = len(self.table) - 1
        return self._numbers[source]


def pack_nodes(graph: Graph, sources: Sources) -> Json:
    numbers: Numbering[Hashable] = Numbering()
    forms: list[Json] = []
    nodes, inputs = [], []
    for node in graph.nodes:
        number = numbers[_likeness(graph, node)]
        if number == len(forms):
            forms.append(_node_form(graph, node, sources))
        nodes.append(number)
        for producer in node.inputs:
            inputs.append(_reference(node.id, producer))
    return {"nodeForms": forms, "nodes": nodes, "inputs": inputs}


def pack_storages(graph: Graph, sources: Sources) -> Json:
    """Storages are numbered as the nodes' slots first mention them, which is `kept`'s order."""
    counted = {storage.id for storage in totals.counted(graph)}
    rows = iter(kept(graph))
    numbers: Numbering[int] = Numbering()
    form_numbers: Numbering[Hashable] = Numbering()
    forms: list[Json] = []
    storages: list[int] = []
    slots, producers = [], []
    for node in graph.nodes:
        for saved in node.saved:
            if (storage := saved.storage) is None:
                continue
            number = numbers[storage.id]
            slots.append(_reference(len(storages), number if number < len(storages) else None))
            producers.append(_reference(node.id + 1, saved.producer))
            if number < len(storages):
                continue
            if is_counted := storage.id in counted:
                row = next(rows)
                place = row.module, row.source, row.op
            else:
                place = node.module, node.source, op_of(graph, node)
            fields = _storage_fields(storage)
            storages.append(form_numbers[fields, place, is_counted, saved.name, node.name])
            if storages[-1] == len(forms):
                form = _storage_form(storage, place, sources)
                forms.append({**form, "counted": is_counted, "slot": saved.name})
    return {"storageForms": forms, "storages": storages, "slots": slots, "producers": producers}


def preorder(group: Group, within: str = "", depth: int = 0) -> Iterator[tuple[Group, str, int]]:
    """Each group, with the path of the module around it and its depth."""
    yield group, within, depth
    for child in group.children:
        yield from preorder(child, group.path if group.kind == "module" else within, depth + 1)


def pack_groups(root: Group) -> Json:
    forms: Numbering[tuple[str, str, str, str]] = Numbering()
    groups: list[int] = []
    start = 0
    for group, within, depth in preorder(root):
        form = forms[group.kind, group.label(within), group.path, group.summary]
        groups += (form, depth, group.start - start, group.stop - group.start)
        start = group.start
    fields = ("kind", "label", "path", "summary")
    return {"groupForms": [dict(zip(fields, it, strict=True)) for it in forms], "groups": groups}


def _reference(here: int, there: int | None) -> int:
    """0 for none, the distance back if that is short, else -1 - `there`. Either kind repeats."""
    if there is None:
        return 0
    return here - there if 0 < here - there < _NEAR else -1 - there


def _likeness(graph: Graph, node: Node) -> Hashable:
    """All that `_node_form` reads, in a form that is quick to hash."""
    slots = tuple(map(_slot_fields, node.saved))
    place = node.module, node.source, op_of(graph, node), node.earlier
    return node.name, node.wraps, place, len(node.inputs), node.outputs, slots, *node.values.items()


def _node_form(graph: Graph, node: Node, sources: Sources) -> Json:
    return {
        "name": node.name,
        "short": short_name(node.name),
        "op": op_of(graph, node),
        "role": role(node),
        "wraps": node.wraps,
        "earlier": node.earlier,
        "module": node.module,
        "source": sources(node.source),
        "inputs": len(node.inputs),
        "outputs": node.outputs,
        "values": [(name, repr(value)) for name, value in node.values.items()],
        "slots": [_slot_form(graph, saved, sources) for saved in node.saved],
    }


def _slot_fields(it: SavedTensor) -> Hashable:
    """All that `_slot_form` and `role` read of it."""
    kind = it.storage and it.storage.kind
    return it.name, it.state, it.shape, it.strides, it.dtype, it.nbytes, it.overwritten_by, kind


def _slot_form(graph: Graph, saved: SavedTensor, sources: Sources) -> Json:
    writer = None if saved.overwritten_by is None else graph.calls[saved.overwritten_by]
    return {
        "name": saved.name,
        "state": saved.state,
        "shape": saved.shape,
        "strides": saved.strides,
        "dtype": saved.dtype,
        "nbytes": saved.nbytes,
        "stored": saved.storage is not None,
        "writer": writer and {"op": writer.op, "source": sources(writer.source)},
    }


def _storage_fields(it: Storage) -> Hashable:
    """All that `_storage_form` reads of it."""
    return it.nbytes, it.device, it.kind, it.shape, it.dtype, it.name, it.module, it.source, it.op


def _storage_form(
    storage: Storage, place: tuple[str, Source | None, str], sources: Sources
) -> Json:
    return {
        "nbytes": storage.nbytes,
        "device": storage.device,
        "kind": storage.kind,
        "shape": storage.shape,
        "dtype": storage.dtype,
        "name": storage.name,
        "maker": {"module": storage.module, "source": sources(storage.source), "op": storage.op},
        "place": {"module": place[0], "source": sources(place[1]), "op": place[2]},
    }
