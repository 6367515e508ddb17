"""The tree of groups that a graph folds into.

Every group is a range of node ids. Nodes are in forward order, so any cut through the tree is a
partition of the graph with no cycle between its boxes, and its bytes add up to the total.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from inspector.graph import totals
from inspector.graph.folding.repeats import runs
from inspector.graph.folding.roles import role, short_name
from inspector.graph.model import Graph, Record

SMALL_GRAPH = 40
"""Up to this many nodes, seeing each is clearer than seeing that some repeat."""
MAX_PARTS = 100
"""No group but a repeat has more parts than this."""
_MAX_MODULE_DEPTH = 12
_SECTIONS = 10
_MIN_OPS_IN_REPEAT = 16
_OPS_IN_A_VIEW = 0.25

GroupKind = Literal["module", "repeat", "step", "section"]


class Group(Record, frozen=True):
    """The nodes from `start` up to `stop`.

    A "module" is one call of a module. A "repeat" is filled by its children, which are alike: each
    is a module, or else a "step". A "section" is a slice of a group too long to draw.
    """

    kind: GroupKind
    start: int
    stop: int
    nbytes: int
    children: tuple[Group, ...]
    path: str = ""
    """A module's dotted path. For a repeat of modules, their range: "h.0–11"."""
    summary: str = ""
    """A module's class, or what a step or repeat is made of."""

    def parts(self) -> Iterator[Group | int]:
        """Its children and, between them, the ids of its own nodes."""
        position = self.start
        for child in self.children:
            yield from range(position, child.start)
            yield child
            position = child.stop
        yield from range(position, self.stop)

    def label(self, within: str = "") -> str:
        """A short name, for a reader who knows that it is inside the module `within`."""
        if self.kind == "section":
            return f"nodes {self.start:,}–{self.stop - 1:,}"
        name = relative(self.path, within) or self.summary
        if name[:1].isdigit() and (named := re.search(r"[^\d.][^.]*(\.[\d–]+)+$", self.path)):
            name = named[0]  # "layers.3" says more than "3".
        return f"{name} ×{len(self.children):,}" if self.kind == "repeat" else name


def relative(path: str, within: str) -> str:
    return "" if path == within else path.removeprefix(f"{within}.")


def charges(graph: Graph) -> list[int]:
    """Each node's share of `activation_bytes`."""
    charged = [0] * len(graph.nodes)
    for storage in totals.counted(graph):
        charged[storage.holders[0]] += storage.nbytes
    return charged


def fold(graph: Graph) -> Group:
    """The group of all nodes. Time is linear in the graph."""
    return _Folder(graph).root()


class _Item(NamedTuple):
    """A group, or a node with the leaves just before it: leaves must not set a first step apart."""

    start: int
    stop: int
    symbol: int
    """Equal for items that are alike."""
    ops: int
    group: Group | None


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bytes_before = list(accumulate(charges(graph), initial=0))
        self.symbols: dict[object, int] = {}
        self.runs = cache(runs)
        self.unnumbered = cache(lambda path: re.sub(r"\d+", "", path))

    def root(self) -> Group:
        items = self.modules()
        if len(items) == 1 and (only := items[0].group) and only.stop == len(self.graph.nodes):
            return only
        children = self.repeats(items)
        return self.group("module", 0, len(self.graph.nodes), children, "", self.graph.title)

    def modules(self) -> list[_Item]:
        """The top level's items, with each module call closed into one."""
        graph, chains = self.graph, _chains(self.graph)
        stack: list[list[_Item]] = [[]]
        chain: tuple[int, ...] = ()
        start = 0
        for node in graph.nodes:
            part = role(node)
            if part in ("parameter", "leaf"):
                continue
            wanted = chains[None if node.call is None else graph.calls[node.call].module_call]
            if wanted is not chain:
                self.move(stack, chain, wanted)
                chain = wanted
            symbol = self.symbol((node.name, self.unnumbered(node.module)))
            stack[-1].append(_Item(start, node.id + 1, symbol, part == "op", None))
            start = node.id + 1
        self.move(stack, chain, ())
        return stack[0]

    def move(self, stack: list[list[_Item]], old: tuple[int, ...], new: tuple[int, ...]) -> None:
        """Leave the module calls of `old` that `new` is not in, and enter the rest of `new`."""
        while old != new[: len(old)]:
            items = stack.pop()
            stack[-1] += self.module(old[-1], items)
            old = old[:-1]
        stack += ([] for _ in new[len(old) :])

    def module(self, call: int, items: list[_Item]) -> list[_Item]:
        ops = sum(item.ops for item in items)
        if ops <= 1:  # A box around one op would only cost a click.
            return items
        module = self.graph.module_calls[call]
        start, stop = items[0].start, items[-1].stop
        symbol = self.symbol((self.unnumbered(module.path), *(item.symbol for item in items)))
        children = self.repeats(items)
        if module.path and children and (children[0].start, children[0].stop) == (start, stop):
            group = children[0]  # A mere container, such as a Sequential of blocks.
            if group.path:
                return [_Item(start, stop, symbol, ops, group)]
        group = self.group("module", start, stop, children, module.path, module.type)
        return [_Item(start, stop, symbol, ops, group)]

    def repeats(self, items: Sequence[_Item]) -> list[Group]:
        """The groups among `items`, with those that repeat gathered."""
        groups: list[Group] = []
        position = 0
        if len(self.graph.nodes) > SMALL_GRAPH:
            for run in self.runs(tuple(item.symbol for item in items)):
                body = items[run.start : run.start + run.period]
                if (
                    sum(item.ops or _OPS_IN_A_VIEW for item in body) * run.times
                    >= _MIN_OPS_IN_REPEAT
                ):
                    groups += (item.group for item in items[position : run.start] if item.group)
                    groups.append(self.repeat(items[run.start : run.stop], run.period))
                    position = run.stop
        return groups + [item.group for item in items[position:] if item.group]

    def repeat(self, items: Sequence[_Item], period: int) -> Group:
        first = items[0].group
        if period == 1 and first and first.kind == "module":
            members = [item.group for item in items if item.group]
            path, summary = _span(first.path, members[-1].path), first.summary
        else:
            path, summary = "", self.ingredients(items[:period])
            steps = (items[start : start + period] for start in range(0, len(items), period))
            members = [
                self.group("step", step[0].start, step[-1].stop, self.repeats(step), "", summary)
                for step in steps
            ]
        return self.group("repeat", items[0].start, items[-1].stop, members, path, summary)

    def ingredients(self, items: Sequence[_Item]) -> str:
        """Such as "Addmm, Add, Tanh"."""
        telling = [item for item in items if item.ops] or items
        names = dict.fromkeys(
            item.group.summary if item.group else short_name(self.graph.nodes[item.stop - 1].name)
            for item in telling
        )
        return ", ".join(names) if len(names) <= 3 else f"block of {len(telling)} ops"

    def group(
        self,
        kind: GroupKind,
        start: int,
        stop: int,
        children: Sequence[Group],
        path: str = "",
        summary: str = "",
    ) -> Group:
        nbytes = self.bytes_before[stop] - self.bytes_before[start]
        group = Group(kind, start, stop, nbytes, tuple(children), path, summary)
        if kind == "repeat" or stop - start <= MAX_PARTS:
            return group
        parts = list(group.parts())
        if len(parts) <= MAX_PARTS:
            return group
        return Group(kind, start, stop, nbytes, tuple(self.sections(parts, stop)), path, summary)

    def sections(self, parts: list[Group | int], stop: int) -> Iterator[Group]:
        count = min(_SECTIONS, 2 * len(parts) // MAX_PARTS)
        starts = [part if isinstance(part, int) else part.start for part in parts] + [stop]
        for first, last in pairwise(len(parts) * index // count for index in range(count + 1)):
            children = [part for part in parts[first:last] if isinstance(part, Group)]
            yield self.group("section", starts[first], starts[last], children)

    def symbol(self, likeness: object) -> int:
        return self.symbols.setdefault(likeness, len(self.symbols))


def _chains(graph: Graph) -> dict[int | None, tuple[int, ...]]:
    """Each module call's ancestors and itself, cut short so that recursion cannot go deep."""
    chains: dict[int | None, tuple[int, ...]] = {None: ()}
    for call in graph.module_calls:
        above = chains[call.parent]
        chains[call.id] = (*above, call.id) if len(above) < _MAX_MODULE_DEPTH else above
    return chains


def _span(first: str, last: str) -> str:
    """ "h.0–11" for "h.0" and "h.11"."""
    if first == last:
        return first
    stem = first.rstrip("0123456789")
    return f"{first}–{last.removeprefix(stem)}"
