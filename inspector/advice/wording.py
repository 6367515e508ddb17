"""Lines, modules and lists, in the few words that a message has room for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from inspector.graph.model import Node, Source

_MOST_PLACES = 8


def listed(words: Iterable[str], most: int = 4) -> str:
    """a, b and c"""
    unique = list(dict.fromkeys(words))
    if len(unique) > most:
        unique[most - 1 :] = [f"{len(unique) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


def at(source: Source | None) -> str:
    return f" at {source.file}:{source.line}" if source else ""


def sources(*lines: Source | None) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(filter(None, lines)))


def paths(names: Iterable[str]) -> list[str]:
    """Dotted names with their repeats folded: "h.{0-11}.mlp"."""
    pieces = [re.split(r"(?<![^.])(\d+)(?![^.])", name) for name in dict.fromkeys(names)]
    longest = max(map(len, pieces), default=0)
    return min((_folded(pieces, index) for index in range(1, longest + 1, 2)), key=len, default=[])


def places(nodes: Iterable[Node]) -> str:
    """A comment that lists these nodes' lines, and the modules in which each is meant."""
    modules: dict[Source | None, list[str]] = defaultdict(list)
    for node in nodes:
        modules[node.source].append(node.module)
    lines = []
    for source in list(filter(None, modules))[:_MOST_PLACES]:
        where = listed(paths(filter(None, modules[source])), most=6)
        lines += [f"{source.file}:{source.line}{where and f', in {where}'}", f"    {source.text}"]
    if len(modules) > _MOST_PLACES:
        lines.append(f"and {len(modules) - _MOST_PLACES} more lines")
    # A name with a line break in it must not end the comment.
    return "".join(f"# {' '.join(line.splitlines())}\n" for line in lines if line.strip())


def _folded(pieces: list[list[str]], index: int) -> list[str]:
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for piece in pieces:
        found = numbers["".join(piece[:index]), "".join(piece[index + 1 :])]
        found += map(int, piece[index : index + 1])
    return [f"{before}{_ranges(found)}{after}" for (before, after), found in numbers.items()]


def _ranges(numbers: list[int]) -> str:
    if len(numbers) < 2:
        return "".join(map(str, numbers))
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    ends = ([number for _, number in run] for _, run in runs)
    return "{" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ends) + "}"
