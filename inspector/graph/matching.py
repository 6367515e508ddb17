"""Pairing the tensors that two graphs keep: by module, function and line text.

Node names, order and line numbers play no part, since they change when nothing else does.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from inspector.graph.kept import COMPILED, Kept, kept
from inspector.graph.model import Graph, Source
from inspector.graph.renumbering import new_paths

Line = tuple[str, str]


class _Candidate(NamedTuple):
    """`module` and `line` are None where the other graph lacks them, as after a rename or edit."""

    module: str | None
    line: Line | None
    holder: str | None
    """The module of the node charged. A compiler often saves a view that is made there."""
    row: Kept

    @property
    def size(self) -> tuple[str, int]:
        return self.row.tensor.dtype, self.row.tensor.nbytes


_Key = Callable[[_Candidate], Hashable]

_SAME: tuple[_Key, ...] = (
    lambda c: (c.module, c.line, c.row.op, c.row.name, c.row.tensor),
    lambda c: (c.module, c.line, c.row.op, c.size),
)
_RESIZED: tuple[_Key, ...] = (
    lambda c: (c.module, c.line, c.row.op, c.row.name, len(c.row.tensor.shape)),
)
_NEARBY: tuple[_Key, ...] = (
    lambda c: (c.module, c.line, c.size),
    lambda c: (c.holder, c.size),
    lambda c: (c.module, c.size),
    lambda c: (c.module, c.line, c.row.tensor.shape),  # The same mask, as another dtype.
    lambda c: (c.row.op, c.size),
    lambda c: (c.line, c.size),
    lambda c: c.size,
)


def pair_up(before: Graph, after: Graph) -> Iterator[tuple[Kept | None, Kept | None]]:
    """Every tensor of both graphs once, with its counterpart or with None."""
    graphs = before, after
    is_compiled = any(node.name == COMPILED for graph in graphs for node in graph.nodes)
    paths = new_paths(before, after)
    lines = _lines(before) & _lines(after)
    old = _candidates(before, is_compiled, paths, lines)
    new = _candidates(after, is_compiled, {path: path for path in paths.values()}, lines)
    # A compiler renames and moves ops, and an unobserved graph has no places to go by.
    is_vague = is_compiled or any(graph.origin == "tensor" for graph in graphs)
    for key in (*_SAME, *_RESIZED, *(_NEARBY if is_vague else ())):
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, candidate in old.items():
            waiting[key(candidate)].append(index)
        for index, candidate in list(new.items()):
            if queue := waiting.get(key(candidate)):
                yield old.pop(queue.popleft()).row, new.pop(index).row
    yield from ((candidate.row, None) for candidate in old.values())
    yield from ((None, candidate.row) for candidate in new.values())


def line_of(source: Source | None) -> Line | None:
    """What identifies a line when the file around it is edited, moved or renamed."""
    return None if source is None else (source.function, source.text)


def _lines(graph: Graph) -> set[Line | None]:
    calls = {line_of(call.source) for call in graph.calls}
    return calls | {line_of(storage.source) for storage in graph.storages if storage.holders}


def _candidates(
    graph: Graph, by_maker: bool, paths: dict[str, str], lines: set[Line | None]
) -> dict[int, _Candidate]:
    shared = {line: line for line in lines}
    charged = kept(graph)
    rows = kept(graph, by_maker=True) if by_maker else charged
    return {
        index: _Candidate(
            paths.get(row.module), shared.get(line_of(row.source)), paths.get(held.module), row
        )
        for index, (row, held) in enumerate(zip(rows, charged, strict=True))
    }
