"""What a written report or diff says, in order, before the terminal or Markdown dresses it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, TypeVar

from inspector.graph.diff import Change, Difference
from inspector.graph.findings import Findings, Problem, Suggestion
from inspector.graph.kept import Kept, Tensor, kept
from inspector.graph.model import Graph, Record, Source
from inspector.graph.sizes import format_bytes, format_change
from inspector.render.summary import Summary, summarize, summarize_difference
from inspector.render.words import module_name, place, plural, shape_text, shorten

Item = TypeVar("Item")
Style = Literal["number", "code", "prose"]

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_LONGEST_CELL = 160
_LINE: dict[str, Style] = {"Line": "code", "Code": "code"}


class Table(Record, frozen=True):
    title: str
    columns: dict[str, Style]
    rows: list[list[str]]
    rest: str
    """What the rows leave out, if anything."""


class Outline(Record, frozen=True):
    summary: Summary
    tables: list[Table]
    details: Sequence[Table] = ()
    """Tables that a short report leaves out."""
    problems: Sequence[Problem] = ()
    more_problems: int = 0
    suggestions: Sequence[Suggestion] = ()


def of_report(graph: Graph, findings: Findings, limit: int) -> Outline:
    """`limit` is the most rows that a table has."""
    rows = kept(graph)
    tables = [_modules(rows, limit), _suggestions(findings, limit), _lines(rows, limit)]
    return Outline(
        summarize(graph, findings),
        [table for table in tables if table.rows],
        [_tensors(rows, limit)] if rows else [],
        findings.problems[:limit],
        len(findings.problems[limit:]),
        findings.suggestions[:limit],
    )


def of_difference(difference: Difference, limit: int) -> Outline:
    def table(
        title: str,
        columns: dict[str, Style],
        sums: Mapping[Item, int],
        cells: Callable[[Item], Iterable[str]],
    ) -> Table:
        return _ranked(title, {"Change": "number", **columns}, sums, cells, limit, format_change)

    groups = alike(difference.changes)
    by_line = difference.by_line
    tables = [
        table(
            "Tensors",
            {"Module": "code", "Op": "code", "What": "prose"},
            {changes: sum(change.delta_bytes for change in changes) for changes in groups},
            lambda changes: (modules_of(changes), changes[0].op, what_changed(changes)),
        ),
        table("By module", {"Module": "code"}, difference.by_module, lambda m: [module_name(m)]),
        table("By line", _LINE, by_line if any(by_line) else {}, _line_cells),
        table("By op", {"Op": "code"}, difference.by_op, lambda op: [op]),
    ]
    return Outline(summarize_difference(difference), [table for table in tables if table.rows])


def what_changed(changes: Sequence[Change]) -> str:
    """ "12 appeared: result, 8x128 float32", for changes that are alike."""
    first, count = changes[0], sum(change.count for change in changes)
    sizes = " to ".join(_tensor(tensor) for tensor in (first.before, first.after) if tensor)
    return f"{count:,} {first.kind}: {first.name}, {sizes}"


def modules_of(rows: Iterable[Change | Kept]) -> str:
    """ "h.*.mlp.0 (x12)" for paths that differ only in their numbers."""
    paths = {row.module for row in rows}
    levels = zip(*(path.split(".") for path in paths), strict=True)
    merged = ".".join(names[0] if len(set(names)) == 1 else "*" for names in levels)
    return module_name(merged) + (f" (x{len(paths):,})" if len(paths) > 1 else "")


def alike(changes: Iterable[Change]) -> list[tuple[Change, ...]]:
    """Groups of changes that differ only in the numbers of their modules."""
    groups = defaultdict(list)
    for change in changes:
        tensors = change.name, change.before, change.after
        groups[_pattern(change.module), change.source, change.op, tensors].append(change)
    return list(map(tuple, groups.values()))


def _modules(rows: list[Kept], limit: int) -> Table:
    """Numbered siblings that run the same ops are one row."""
    by_path = defaultdict(list)
    for row in rows:
        by_path[row.module].append(row)
    groups: dict[tuple[str, frozenset[str]], list[Kept]] = defaultdict(list)
    for path, own in by_path.items():
        # Code outside any module has nothing but its ops to tell it apart.
        for part in [own] if path else _split_by_op(own):
            groups[_pattern(path), frozenset(row.op for row in part)] += part
    sums = {key: sum(row.tensor.nbytes for row in group) for key, group in groups.items()}
    total = sum(sums.values()) or 1
    return _ranked(
        "Where",
        {"Kept": "number", "Share": "number", "Module": "code", "Ops": "code"},
        sums,
        lambda key: (f"{sums[key] / total:.0%}", modules_of(groups[key]), _ops(groups[key])),
        limit,
        format_bytes,
    )


def _split_by_op(rows: list[Kept]) -> Iterable[list[Kept]]:
    parts = defaultdict(list)
    for row in rows:
        parts[row.op].append(row)
    return parts.values()


def _ops(rows: list[Kept]) -> str:
    sums: Counter[str] = Counter()
    for row in rows:
        sums[row.op] += row.tensor.nbytes
    return ", ".join([op for op, _ in sums.most_common(3)] + ["..."] * (len(sums) > 3))


def _lines(rows: list[Kept], limit: int) -> Table:
    sums: Counter[Source | None] = Counter()
    for row in rows:
        sums[row.source] += row.tensor.nbytes
    columns: dict[str, Style] = {"Kept": "number", **_LINE}
    return _ranked("By line", columns, sums if any(sums) else {}, _line_cells, limit, format_bytes)


def _tensors(rows: list[Kept], limit: int) -> Table:
    groups = defaultdict(list)
    for row in rows:
        groups[_pattern(row.module), row.source, row.op, row.name, row.tensor].append(row)

    def cells(group: list[Kept]) -> tuple[str, ...]:
        row = group[0]
        tensor = f"{row.name}, {_tensor(row.tensor)}"
        return f"{len(group):,}", tensor, row.op, modules_of(group), _short_place(row.source)

    columns: dict[str, Style] = {"Kept": "number", "Count": "number", "Tensor": "code"}
    return _ranked(
        "Tensors",
        columns | {"Op": "code", "Module": "code", "Line": "code"},
        {key: len(group) * group[0].tensor.nbytes for key, group in groups.items()},
        lambda key: cells(groups[key]),
        limit,
        format_bytes,
    )


def _suggestions(findings: Findings, limit: int) -> Table:
    rows = [
        [format_bytes(each.bytes_freed), each.effect, title_of(each), _short_place(each.source)]
        for each in findings.suggestions[:limit]
    ]
    rest = len(findings.suggestions[limit:])
    return Table(
        "What to do",
        {"Frees": "number", "Effect": "prose", "Rewrite": "prose", "Line": "code"},
        [[shorten(cell, _LONGEST_CELL) for cell in row] for row in rows],
        f"and {plural(rest, 'more suggestion')}" if rest else "",
    )


def title_of(suggestion: Suggestion) -> str:
    return suggestion.title + (f" (on {suggestion.only_on} only)" if suggestion.only_on else "")


def _ranked(
    title: str,
    columns: dict[str, Style],
    sums: Mapping[Item, int],
    cells: Callable[[Item], Iterable[str]],
    limit: int,
    size: Callable[[int], str],
) -> Table:
    """The largest sums, each followed by its cells."""
    order = sorted(sums, key=lambda item: -abs(sums[item]))
    rows = [
        [size(sums[item]), *(shorten(cell, _LONGEST_CELL) for cell in cells(item))]
        for item in order[:limit]
    ]
    rest = [sums[item] for item in order[limit:]]
    note = f"and {size(sum(rest))} in {plural(len(rest), 'more row')}" if rest else ""
    return Table(title, columns, rows, note)


def _line_cells(source: Source | None) -> tuple[str, str]:
    return (_short_place(source), source.text) if source else ("(no line)", "")


def _short_place(source: Source | None) -> str:
    return place(source).rpartition("/")[2]


@lru_cache(maxsize=4096)
def _pattern(path: str) -> str:
    return _INDEX.sub("*", path)


def _tensor(tensor: Tensor) -> str:
    return f"{shape_text(tensor.shape)} {tensor.dtype}"
