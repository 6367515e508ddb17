"""Putting back what Python containers and plain objects held, such as a key-value cache."""

import sys
from collections import UserDict, UserList, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from operator import is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from inspector.capture.search import search
from inspector.capture.sources import Role, role_of

CONTAINERS = (dict, list, set, deque)
_MOST_OBJECTS = 5_000
_MOST_ENTERED = 1_000
"""A longer container is data. It is kept, but not its items."""
_UNSET = object()

Snapshot = tuple[Any, list[Any]]
"""A container or an object with slots, and its items."""


class Contents:
    def __init__(self) -> None:
        self._snapshots: list[Snapshot] = []
        self._empty: list[Any] = []
        self._caches: list[list[Snapshot]] = []
        self._seen: dict[int, object] = {}

    def keep(self, container: Any) -> None:
        """Keep one container, and not what its items hold."""
        if container:
            self._snapshots.append((container, _items(container)))
        else:  # As are most, since every module has a dozen tables of hooks.
            self._empty.append(container)

    def keep_deeply(self, things: Iterable[Any]) -> None:
        self._snapshots += self._within(things)

    def keep_caches(self, things: Iterable[Any]) -> None:
        """Keep each deeply, but put it back only if the run moves tensors in or out of it.
        Any other may be a log or a setting, which other threads write to as well."""
        self._caches += filter(None, (self._within([thing]) for thing in things))

    def restore(self) -> None:
        caches = [each for cache in self._caches if any(map(_has_moved, cache)) for each in cache]
        for container in filter(None, self._empty):
            container.clear()
        for holder, items in (*caches, *self._snapshots):
            now = _items(holder)
            if len(now) != len(items) or not all(map(is_, now, items)):
                _refill(holder, items)
        for notes in (self._snapshots, self._empty, self._caches, self._seen):
            notes.clear()

    def _within(self, things: Iterable[Any]) -> list[Snapshot]:
        queue = list(things)
        snapshots: list[Snapshot] = []
        for thing in queue:
            kind: Any = type(thing)
            is_container = issubclass(kind, CONTAINERS)
            if not (is_container or issubclass(kind, tuple) or _is_plain(kind)):
                continue
            if id(thing) in self._seen or len(snapshots) > _MOST_OBJECTS:
                continue
            self._seen[id(thing)] = thing
            items = list(thing) if issubclass(kind, tuple) else _items(thing)
            if is_container or _slots(kind):
                snapshots.append((thing, items))
            queue += items if len(items) <= _MOST_ENTERED else ()
            if _is_plain(kind) and kind.__dictoffset__:
                queue.append(vars(thing))
        return snapshots


def _items(holder: Any) -> list[Any]:
    kind: Any = type(holder)
    if issubclass(kind, CONTAINERS):
        return [*holder, *holder.values()] if issubclass(kind, dict) else list(holder)
    items = [_UNSET] * len(_slots(kind))
    for place, slot in enumerate(_slots(kind)):
        with suppress(AttributeError):
            items[place] = slot.__get__(holder)
    return items


def _refill(holder: Any, items: list[Any]) -> None:
    kind: Any = type(holder)
    if not issubclass(kind, CONTAINERS):
        for slot, item in zip(_slots(kind), items, strict=True):
            slot.__set__(holder, item)
            if item is _UNSET:
                slot.__delete__(holder)
        return
    holder.clear()
    if issubclass(kind, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            holder[key] = value
    else:
        (holder.update if issubclass(kind, set) else holder.extend)(items)


def _has_moved(snapshot: Snapshot) -> bool:
    """Whether a tensor has come or gone."""
    before, now = ({id(i): i for i in items} for items in (snapshot[1], _items(snapshot[0])))
    moved = [item for key, item in (before | now).items() if (key in before) != (key in now)]
    return bool(moved and search(moved, _MOST_OBJECTS + len(moved)).tensors)


@lru_cache(1024)
def _slots(kind: type) -> tuple[Any, ...]:
    tables = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return tuple(v for table in tables for v in table.values() if type(v) is MemberDescriptorType)


@lru_cache(1024)
def _is_plain(kind: type) -> bool:
    """Objects of Python's and torch's own, such as queues and optimizers, have outside state."""
    if kind in (SimpleNamespace, UserDict, UserList):
        return True
    is_pythons = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    if is_pythons or issubclass(kind, (Tensor, nn.Module, type)):
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not file or role_of(file) is not Role.INTERNAL
