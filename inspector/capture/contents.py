"""Putting back what Python containers and plain objects held, such as logs and caches."""

import sys
from collections import deque
from collections.abc import Collection, Iterable
from functools import lru_cache
from operator import is_
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from inspector.capture.sources import Role, role_of

_CONTAINERS = (dict, list, set, deque)
_MOST_ENTERED = 1_000
"""A longer container is data. It is kept, but not its items."""


class Contents:
    def __init__(self) -> None:
        self._filled: dict[int, tuple[Any, list[Any]]] = {}
        self._empty: list[Any] = []
        self._entered: dict[int, object] = {}

    def keep(self, container: Any) -> None:
        if id(container) not in self._filled:
            self._filled[id(container)] = container, _items(container)

    def keep_within(self, things: Iterable[Any], roles: Collection[Role | None]) -> None:
        """Keep all that these lead to, through objects whose classes have one of the roles."""
        queue = list(things)
        for thing in queue:
            kind: Any = type(thing)
            if issubclass(kind, _CONTAINERS):
                if not thing:  # As are most, since every module has a dozen tables of hooks.
                    self._empty.append(thing)
                    continue
                self.keep(thing)
            elif not issubclass(kind, tuple):
                if _role_of_objects(kind) in roles and id(thing) not in self._entered:
                    self._entered[id(thing)] = thing
                    queue.append(vars(thing))
                continue
            if len(thing) <= _MOST_ENTERED and id(thing) not in self._entered:
                self._entered[id(thing)] = thing
                queue += thing.values() if isinstance(thing, dict) else thing

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, items in self._filled.values():
            now = _items(container)
            if len(now) != len(items) or not all(map(is_, now, items)):
                _refill(container, items)
        for notes in (self._filled, self._empty, self._entered):
            notes.clear()


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


@lru_cache(1024)
def _role_of_objects(kind: type) -> Role | None:
    """None for those to leave alone. Python's own, such as queues and files, have outside state."""
    if kind is SimpleNamespace:
        return Role.USER
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    if is_pythons or not kind.__dictoffset__ or issubclass(kind, (Tensor, nn.Module)):
        return None
    return role_of(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<cell>")
