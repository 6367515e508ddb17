"""What changed between two graphs. The changes add up to the change in `activation_bytes`."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

from inspector.graph import totals
from inspector.graph.kept import Tensor
from inspector.graph.matching import Line, line_of, pair_up
from inspector.graph.model import Graph, Record, Source
from inspector.graph.totals import Key

Setting = bool | int | str | None


class Change(Record, frozen=True):
    """`count` like tensors of one place, which appeared, vanished or changed size."""

    module: str
    source: Source | None
    op: str
    name: str
    """The slot that holds them."""
    before: Tensor | None
    after: Tensor | None
    count: int
    nodes: tuple[int, ...]
    """The nodes charged for them in the later graph. Empty if they vanished."""

    @property
    def kind(self) -> Literal["appeared", "vanished", "resized"]:
        if self.before is None:
            return "appeared"
        return "vanished" if self.after is None else "resized"

    @property
    def delta_bytes(self) -> int:
        return self.count * (_nbytes(self.after) - _nbytes(self.before))


class Side(Record, frozen=True):
    """The totals of one of the two graphs, and how far they can be trusted."""

    title: str
    activation_bytes: int
    peak_bytes: int | None
    origin: str
    at_least: bool
    partial: bool
    freed: bool


class Difference(Record, frozen=True):
    before: Side
    after: Side
    changes: tuple[Change, ...]
    """Largest first, whether up or down."""
    environment: dict[str, tuple[Setting, Setting]]
    """The settings that differ, before and after. None where a graph does not record one."""

    @property
    def delta_bytes(self) -> int:
        return self.after.activation_bytes - self.before.activation_bytes

    @property
    def by_module(self) -> dict[str, int]:
        return self.summed(lambda change: change.module)

    @property
    def by_op(self) -> dict[str, int]:
        return self.summed(lambda change: change.op)

    @property
    def by_line(self) -> dict[Source | None, int]:
        """A line that moved is one entry, with its number in the later graph."""
        sources: dict[tuple[str, Line | None], Source | None] = {}
        for change in sorted(self.changes, key=lambda change: change.after is None):
            sources.setdefault(_line_in_file(change), change.source)
        return self.summed(lambda change: sources[_line_in_file(change)])

    def summed(self, key: Callable[[Change], Key]) -> dict[Key, int]:
        """`delta_bytes` split by a property of the changes, largest first, without zeros."""
        sums: Counter[Key] = Counter()
        for change in self.changes:
            sums[key(change)] += change.delta_bytes
        return {key: n for key, n in sorted(sums.items(), key=lambda item: -abs(item[1])) if n}


def difference(before: Graph, after: Graph) -> Difference:
    alike = defaultdict(list)
    for old, new in pair_up(before, after):
        was, now = (row.tensor if row else None for row in (old, new))
        if _nbytes(was) != _nbytes(now) and (row := new or old):
            alike[row.module, row.source, row.op, row.name, was, now].append(row.node)
    changes = [
        Change(*key, len(nodes), tuple(dict.fromkeys(nodes)) if key[-1] else ())
        for key, nodes in alike.items()
    ]
    changes.sort(key=lambda change: -abs(change.delta_bytes))
    settings = {
        name: (before.environment.get(name), after.environment.get(name))
        for name in {**before.environment, **after.environment}
    }
    differing = {name: (was, now) for name, (was, now) in settings.items() if was != now}
    return Difference(_side(before), _side(after), tuple(changes), differing)


def _side(graph: Graph) -> Side:
    peak = totals.peak(graph)
    return Side(
        title=graph.title,
        activation_bytes=totals.activation_bytes(graph),
        peak_bytes=peak.nbytes if peak and graph.origin != "estimate" else None,
        origin=graph.origin,
        at_least=totals.is_lower_bound(graph),
        partial=graph.partial,
        freed=totals.is_freed(graph),
    )


def _nbytes(tensor: Tensor | None) -> int:
    return tensor.nbytes if tensor else 0


def _line_in_file(change: Change) -> tuple[str, Line | None]:
    return change.source.file if change.source else "", line_of(change.source)
