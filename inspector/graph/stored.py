"""The records as a file holds them, derived from the model so that no field is written twice.

In memory a record points at a source, a storage or a dict of values by reference. Its stored twin
has the same fields, with an index into a table in those places. Records are converted a column at
a time, which keeps the loops over a million of them in C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec.structs import replace

from inspector.graph.findings import Findings
from inspector.graph.model import Graph, Node, Record, Source, Storage, Value

Column = Sequence[Any]
Lookups = dict[Any, Callable[[Any], Any]]
"""How to convert one value, by the type of the field that has it."""

_INDEX = Annotated[int, msgspec.Meta(ge=0)]
_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_VALUES = next(field.type for field in msgspec.structs.fields(Node) if field.name == "values")
_STORED_TYPES = {Source: _INDEX, Storage | None: _INDEX | None, _VALUES: _INDEX, int: _INT64}


@cache
def twin(record: type) -> Any:
    """The stored form of a record class."""
    fields = [
        (
            field.name,
            _stored_type(field.type),
            msgspec.field(default=field.default, default_factory=field.default_factory),  # type: ignore[call-overload]
        )
        for field in msgspec.structs.fields(record)
    ]
    namespace = {"__doc__": record.__doc__}
    return msgspec.defstruct(
        record.__name__, fields, namespace=namespace, omit_defaults=True, gc=False
    )


def pack(graph: Graph, findings: Findings) -> dict[str, Any]:
    """The tables and the twins, by their keys in the file."""
    sources: dict[Source, int] = {}
    values: dict[bytes, int] = {}

    def source_index(source: Source) -> int:
        if source.caller is not None:
            source_index(source.caller)
        return sources.setdefault(source, len(sources))

    lookups: Lookups = {
        Source: source_index,
        Storage | None: lambda storage: storage and storage.id,
        _VALUES: lambda value: values.setdefault(msgspec.json.encode(value), len(values)),
    }
    converter = _Converter(lookups, twin)
    records = {
        "findings": converter.records([findings], Findings)[0],
        "graph": converter.records([graph], Graph)[0],
    }
    return {
        **records,
        "sources": converter.records(list(sources), Source),
        "values": list(map(msgspec.Raw, values)),
    }


def unpack(stored: Any) -> tuple[Graph, Findings]:
    """Raises IndexError where an index is past its table, and TypeError for a wrong value."""
    sources: list[Source] = []
    storages: list[Storage] = []
    values = [{name: _value(item) for name, item in entry.items()} for entry in stored.values]
    lookups: Lookups = {
        Source: sources.__getitem__,
        Storage | None: lambda index: None if index is None else storages[index],
        _VALUES: values.__getitem__,
    }
    converter = _Converter(lookups, lambda record: record)
    for source in stored.sources:  # One at a time, since each may name an earlier one as caller.
        sources += converter.records([source], Source)
        if (caller := sources[-1].caller) and caller.caller:
            raise TypeError("the caller of a source has a caller itself")
    storages += converter.records(stored.graph.storages, Storage)
    graph = converter.records([replace(stored.graph, storages=())], Graph)[0]
    findings = converter.records([stored.findings], Findings)[0]
    return replace(graph, storages=tuple(storages)), findings


class _Converter:
    def __init__(self, lookups: Lookups, target: Callable[[type], Any]) -> None:
        self._lookups, self._target = lookups, target

    def records(self, records: Column, record: type) -> Column:
        columns = [
            self._column(map(attrgetter(name), records), hint)
            for name, hint in _hints(record).items()
        ]
        return list(map(self._target(record), *columns))

    def _column(self, column: Iterable[Any], hint: Any) -> Iterable[Any]:
        if hint in self._lookups:
            return map(self._lookups[hint], column)
        if not _has_record(hint):
            return column
        column = list(column)
        if _is_record(hint):
            return self.records(column, hint)
        inner = get_args(hint)[0]
        if get_origin(hint) is tuple:
            items = iter(self._column(chain.from_iterable(column), inner))
            return [tuple(islice(items, len(group))) for group in column]
        items = iter(self._column([item for item in column if item is not None], inner))
        return [None if item is None else next(items) for item in column]


@cache
def _hints(record: type) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(record)}


def _is_record(hint: Any) -> bool:
    return isinstance(hint, type(Record))


@cache
def _has_record(hint: Any) -> bool:
    return _is_record(hint) or any(map(_has_record, get_args(hint)))


def _stored_type(hint: Any) -> Any:
    """A field with records in it is a record, a tuple of them or an optional one."""
    if hint in _STORED_TYPES:
        return _STORED_TYPES[hint]
    if not _has_record(hint):
        return hint
    if _is_record(hint):
        return twin(hint)
    inner = _stored_type(get_args(hint)[0])
    return tuple[inner, ...] if get_origin(hint) is tuple else inner | None  # type: ignore[valid-type]


def _value(item: Any) -> Value:
    if isinstance(item, dict):
        raise TypeError("an entry of `values` holds an object")
    return tuple(map(_value, item)) if isinstance(item, list) else item
