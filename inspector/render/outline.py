"""What a written report or diff says, in order, before the terminal or Markdown dresses it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from inspector.graph.diff import Difference
from inspector.graph.findings import Findings, Problem, Suggestion
from inspector.graph.kept import Kept, kept
from inspector.graph.model import Graph, Record, Source
from inspector.graph.sizes import format_bytes, format_change
from inspector.render.grouping import Item, alike, delta_of, grouped, merged, pattern, what_changed
from inspector.render.summary import Summary, summarize, summarize_difference
from inspector.render.words import place, plural, shorten, tensor_text

Style = Literal["number", "code", "prose"]

_LONGEST_CELL = 160
_NUMBERS = ("Kept", "Share", "Count", "Change", "Frees")
_PROSE = ("Effect", "Rewrite", "What")


class Table(Record, frozen=True):
    title: str
    header: Sequence[str]
    rows: list[list[str]]
    rest: str
    """What the rows leave out, if anything."""

    @property
    def styles(self) -> list[Style]:
        return [
            "number" if name in _NUMBERS else "prose" if name in _PROSE else "code"
            for name in self.header
        ]


class Outline(Record, frozen=True):
    summary: Summary
    tables: Sequence[Table]
    details: Sequence[Table] = ()
    """Tables that a short report leaves out."""
    problems: Sequence[Problem] = ()
    more_problems: int = 0
    suggestions: Sequence[Suggestion] = ()


def of_report(graph: Graph, findings: Findings, limit: int) -> Outline:
    """`limit` is the most rows that a table has."""
    rows = kept(graph)
    tables = _modules(rows, limit), _suggestions(findings, limit), _lines(rows, limit)
    return Outline(
        summarize(graph, findings),
        [table for table in tables if table.rows],
        [_tensors(rows, limit)] if rows else [],
        findings.problems[:limit],
        len(findings.problems[limit:]),
        findings.suggestions[:limit],
    )


def of_difference(difference: Difference, limit: int) -> Outline:
    tensors = [(delta_of(changes), changes) for changes in alike(difference.changes)]
    by_module = difference.by_module
    repeats = grouped(by_module, lambda path: (pattern(path), by_module[path]))
    modules = [(len(paths) * by_module[paths[0]], paths) for paths in repeats]
    lines = [(delta, source) for source, delta in difference.by_line.items()]
    ops = [(delta, op) for op, delta in difference.by_op.items()]
    tables = (
        _ranked(
            "Tensors",
            ("Change", "Module", "Op", "What"),
            tensors,
            lambda group: (merged(each.module for each in group), group[0].op, what_changed(group)),
            limit,
        ),
        _ranked("By module", ("Change", "Module"), modules, lambda paths: [merged(paths)], limit),
        _by_line("Change", lines, limit),
        _ranked("By op", ("Change", "Op"), ops, lambda op: [op], limit),
    )
    return Outline(summarize_difference(difference), [table for table in tables if table.rows])


def title_of(suggestion: Suggestion) -> str:
    return suggestion.title + (f" (on {suggestion.only_on} only)" if suggestion.only_on else "")


def _modules(rows: list[Kept], limit: int) -> Table:
    """Numbered siblings that run the same ops are one row. The top module has one for each op."""
    own = grouped(rows, lambda row: (row.module, row.module or row.op))
    siblings = grouped(own, lambda g: (pattern(g[0].module), frozenset(row.op for row in g)))
    groups = [[row for group in each for row in group] for each in siblings]
    total = _nbytes(rows) or 1

    def cells(group: list[Kept]) -> tuple[str, str, str]:
        by_op = sorted(grouped(group, lambda row: row.op), key=_nbytes, reverse=True)
        ops = [each[0].op for each in by_op[:3]] + ["..."] * (len(by_op) > 3)
        return f"{_nbytes(group) / total:.0%}", merged(row.module for row in group), ", ".join(ops)

    return _ranked("Where", ("Kept", "Share", "Module", "Ops"), _sized(groups), cells, limit)


def _lines(rows: list[Kept], limit: int) -> Table:
    groups = _sized(grouped(rows, lambda row: row.source))
    return _by_line("Kept", [(nbytes, group[0].source) for nbytes, group in groups], limit)


def _tensors(rows: list[Kept], limit: int) -> Table:
    def cells(group: list[Kept]) -> tuple[str, ...]:
        row, modules = group[0], merged(row.module for row in group)
        tensor = f"{row.name}, {tensor_text(row.tensor)}"
        return f"{len(group):,}", tensor, row.op, modules, _short_place(row.source)

    groups = grouped(rows, lambda r: (pattern(r.module), r.source, r.op, r.name, r.tensor))
    header = "Kept", "Count", "Tensor", "Op", "Module", "Line"
    return _ranked("Tensors", header, _sized(groups), cells, limit)


def _suggestions(findings: Findings, limit: int) -> Table:
    rows = [
        (format_bytes(each.bytes_freed), each.effect, title_of(each), _short_place(each.source))
        for each in findings.suggestions[:limit]
    ]
    rest = len(findings.suggestions[limit:])
    note = f"and {plural(rest, 'more suggestion')}" if rest else ""
    return Table("What to do", ("Frees", "Effect", "Rewrite", "Line"), _shortened(rows), note)


def _by_line(figure: str, lines: list[tuple[int, Source | None]], limit: int) -> Table:
    return _ranked(
        "By line",
        (figure, "Line", "Code"),
        lines if any(source for _, source in lines) else [],
        lambda source: (_short_place(source), source.text) if source else ("(no line)", ""),
        limit,
    )


def _ranked(
    title: str,
    header: Sequence[str],
    sized: Iterable[tuple[int, Item]],
    cells: Callable[[Item], Iterable[str]],
    limit: int,
) -> Table:
    """The largest sizes, each followed by its item's cells."""
    size = format_change if header[0] == "Change" else format_bytes
    order = sorted(sized, key=lambda pair: -abs(pair[0]))
    rows = [(size(nbytes), *cells(item)) for nbytes, item in order[:limit]]
    rest = [nbytes for nbytes, _ in order[limit:]]
    note = f"and {size(sum(rest))} in {plural(len(rest), 'more row')}" if rest else ""
    return Table(title, header, _shortened(rows), note)


def _sized(groups: list[list[Kept]]) -> list[tuple[int, list[Kept]]]:
    return [(_nbytes(group), group) for group in groups]


def _nbytes(rows: list[Kept]) -> int:
    return sum(row.tensor.nbytes for row in rows)


def _shortened(rows: Iterable[Iterable[str]]) -> list[list[str]]:
    return [[shorten(cell, _LONGEST_CELL) for cell in row] for row in rows]


def _short_place(source: Source | None) -> str:
    return place(source).rpartition("/")[2]
