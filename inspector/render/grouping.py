"""Repeated blocks as one row: rows are alike if only the numbers in their modules differ."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from inspector.graph.diff import Change
from inspector.graph.totals import Key
from inspector.render.words import module_name, tensor_text

Item = TypeVar("Item")

_NUMBER = re.compile(r"(?<![^.])[0-9]{1,9}(?![^.])")
_MOST_LISTED = 4


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


@lru_cache(maxsize=4096)
def pattern(path: str) -> tuple[str, ...]:
    """What lies between the numbers of a path."""
    return tuple(_NUMBER.split(path))


def merged(paths: Iterable[str]) -> str:
    """One name for paths of one pattern, such as h.{0-11}.mlp.{0,2}."""
    levels = zip(*(path.split(".") for path in set(paths)), strict=True)
    return module_name(".".join(_level(set(names)) for names in levels))


def alike(changes: Iterable[Change]) -> list[list[Change]]:
    return grouped(
        changes, lambda c: (pattern(c.module), c.source, c.op, c.name, c.before, c.after)
    )


def delta_of(changes: Iterable[Change]) -> int:
    return sum(change.delta_bytes for change in changes)


def what_changed(changes: Sequence[Change]) -> str:
    """Changes that are alike, in words: 12 appeared: result, 8x128 float32."""
    first, count = changes[0], sum(change.count for change in changes)
    sizes = " to ".join(tensor_text(tensor) for tensor in (first.before, first.after) if tensor)
    return f"{count:,} {first.kind}: {first.name}, {sizes}"


def _level(names: set[str]) -> str:
    if len(names) == 1:
        return names.pop()
    numbers = sorted(map(int, names))
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{{{numbers[0]}-{numbers[-1]}}}"
    listed = numbers if len(numbers) <= _MOST_LISTED else [*numbers[:2], "...", numbers[-1]]
    return f"{{{','.join(map(str, listed))}}}"
