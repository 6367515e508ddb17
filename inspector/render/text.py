"""A report or a diff for the terminal. Every name is a `Text`, so none is read as markup."""

import io
import shutil
from collections.abc import Iterator
from typing import Any, TextIO

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from inspector.graph.findings import Problem, Suggestion
from inspector.graph.sizes import format_bytes
from inspector.render.outline import Outline, Table, title_of
from inspector.render.words import place, plural, printable, printable_lines

_SIZE_OF_A_LOG = (100, 24)


def renderable(outline: Outline, full: bool) -> Group:
    return Group(*_parts(outline, full))


def write(content: RenderableType, stream: TextIO) -> None:
    """In colour if the stream is a terminal."""
    _console(file=stream).print(content, crop=False)


def plain(content: RenderableType) -> str:
    """As the terminal would show it, without colour."""
    buffer = io.StringIO()
    _console(file=buffer, color_system=None).print(content, crop=False)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _console(**options: Any) -> Console:
    width = shutil.get_terminal_size(_SIZE_OF_A_LOG).columns
    return Console(width=width, force_jupyter=False, **options)


def _parts(outline: Outline, full: bool) -> Iterator[RenderableType]:
    summary = outline.summary
    yield _line(summary.headline, "bold")
    if summary.setting:
        yield _line(summary.setting, "dim")
    yield from (_line(caveat, "yellow") for caveat in summary.caveats)
    yield from map(_line, summary.facts)
    if outline.problems:
        yield Text("\nProblems", "bold red")
        yield from map(_problem, outline.problems)
    if outline.more_problems:
        yield _indented(_line(f"and {plural(outline.more_problems, 'more problem')}", "dim"))
    for table in (*outline.tables, *outline.details) if full else outline.tables:
        yield Text(f"\n{table.title}", "bold")
        yield _indented(_table(table))
        if table.rest:
            yield _indented(_line(table.rest, "dim"))
    if full:
        for suggestion in outline.suggestions:
            yield from _suggestion(suggestion)
    elif outline.suggestions:
        yield Text("\nFor code to paste, read report.suggestions or pass --full.", "dim")


def _problem(problem: Problem) -> RenderableType:
    lines = [_line(f"{place(source)}  {source.text}", "cyan") for source in problem.sources]
    return _indented(Group(_line(problem.message), _indented(Group(*lines))))


def _suggestion(suggestion: Suggestion) -> Iterator[RenderableType]:
    yield Text()
    gain = f"frees {format_bytes(suggestion.bytes_freed)}, {suggestion.effect}"
    yield _line(f"{title_of(suggestion)}: {gain}", "bold")
    if source := suggestion.source:
        yield _line(f"{place(source)}  {source.text}", "cyan")
    yield _line(suggestion.why)
    # Neither wrapped nor indented, so that it can be pasted.
    code = "\n".join(printable_lines(suggestion.code))
    yield Text(f"\n{code}", "green", no_wrap=True, overflow="ignore")


def _table(table: Table) -> RichTable:
    columns = [
        Column(name, justify="right", no_wrap=True)
        if style == "number"
        else Column(name, style="cyan" if style == "code" else "", overflow="fold")
        for name, style in zip(table.header, table.styles, strict=True)
    ]
    grid = RichTable(*columns, box=None, pad_edge=False, header_style="dim")
    for row in table.rows:
        grid.add_row(*map(_line, row))
    return grid


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _indented(content: RenderableType) -> Padding:
    return Padding.indent(content, 2)
