"""Whether a graph from a file holds together, so that no analysis needs to doubt it."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from operator import attrgetter
from typing import Any

from inspector.graph.findings import Findings
from inspector.graph.model import Graph

_TABLES = ("nodes", "storages", "calls", "module_calls")


def faults(graph: Graph, findings: Findings) -> Iterator[str]:
    """What is wrong. Each check relies on those before it, so read only the first."""
    for table in _TABLES:
        for index, record in enumerate(getattr(graph, table)):
            if record.id != index:
                yield f"{table}[{index}] has the id {record.id}"
    for table, fields in _references(graph, findings).items():
        known = range(len(getattr(graph, table)))
        for field, ids in fields.items():
            for unknown in (id_ for id_ in set(ids) if id_ is not None and id_ not in known):
                yield f"{field} names {table}[{unknown}], which does not exist"
    yield from _storage_faults(graph)
    yield from _cycles(graph)


def _references(graph: Graph, findings: Findings) -> dict[str, dict[str, Iterable[int | None]]]:
    saved = list(_all(graph.nodes, "saved"))
    return {
        "nodes": {
            "a root": graph.roots,
            "a node's input": _all(graph.nodes, "inputs"),
            "a saved tensor's producer": _each(saved, "producer"),
            "a storage's holder": _all(graph.storages, "holders"),
            "the timeline": _each(graph.timeline, "node"),
            "a suggestion": _all(findings.suggestions, "nodes"),
            "a problem": _all(findings.problems, "nodes"),
        },
        "storages": {
            "a call's input": _all(graph.calls, "inputs"),
            "a call's output": _all(graph.calls, "outputs"),
            "a module call's input": _all(graph.module_calls, "inputs"),
            "a parameter": _each(graph.parameters, "storage"),
            "lingering": graph.lingering,
        },
        "calls": {
            "a node": _each(graph.nodes, "call"),
            "a saved tensor": _each(saved, "overwritten_by"),
            "a storage": _each(graph.storages, "call"),
            "a call": _each(graph.calls, "within"),
        },
        "module_calls": {
            "a call": _each(graph.calls, "module_call"),
            "a module call's parent": _each(graph.module_calls, "parent"),
        },
    }


def _storage_faults(graph: Graph) -> Iterator[str]:
    holders: list[list[int]] = [[] for _ in graph.storages]
    for node in graph.nodes:
        for saved in node.saved:
            if saved.storage is not None and holders[saved.storage.id][-1:] != [node.id]:
                holders[saved.storage.id].append(node.id)
    for storage, expected in zip(graph.storages, holders, strict=True):
        if storage.nbytes < 0:
            yield f"storages[{storage.id}] has a negative size"
        if list(storage.holders) != expected:
            yield f"the holders of storages[{storage.id}] are not the nodes that save it"


def _cycles(graph: Graph) -> Iterator[str]:
    for call in graph.module_calls:
        if call.parent is not None and call.parent >= call.id:
            yield f"module_calls[{call.id}] comes before its parent"
    if _has_cycle({call.id: (call.within,) for call in graph.calls if call.within is not None}):
        yield "a call is within itself"
    if _has_cycle({node.id: node.inputs for node in graph.nodes}):
        yield "the nodes' inputs form a cycle"


def _has_cycle(edges: dict[int, tuple[int | None, ...]]) -> bool:
    # Edges that all point back cannot loop. Only a graph built by several threads has others.
    if all(to is None or to < start for start, ends in edges.items() for to in ends):
        return False
    try:
        TopologicalSorter[int | None](edges).prepare()
    except CycleError:
        return True
    return False


def _each(records: Iterable[object], field: str) -> Iterator[Any]:
    return map(attrgetter(field), records)


def _all(records: Iterable[object], field: str) -> Iterator[Any]:
    return chain.from_iterable(_each(records, field))
