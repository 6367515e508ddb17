"""A report or a diff as GitHub's Markdown, short enough for a comment on a pull request.

Whatever could be read as markup, a link or a mention is put in a code span, where it is only text.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from inspector.graph.findings import Problem, Suggestion
from inspector.graph.sizes import format_bytes
from inspector.render.outline import Outline, Style, Table, title_of
from inspector.render.words import place, plural, printable, printable_lines, shorten

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~@#$]|://|www\.|:\w+:")
_LONGEST_TEXT = 600


def markdown(outline: Outline) -> str:
    return "\n\n".join(filter(None, _blocks(outline))) + "\n"


def _blocks(outline: Outline) -> Iterator[str]:
    summary = outline.summary
    yield f"### {_prose(summary.headline)}"
    yield _prose(summary.setting)
    yield from (f"> **Note:** {_prose(caveat)}" for caveat in summary.caveats)
    yield "\n".join(f"- {_prose(fact)}" for fact in summary.facts)
    if outline.problems:
        yield "#### Problems"
        yield "\n".join(map(_problem, outline.problems))
    if outline.more_problems:
        yield f"... and {plural(outline.more_problems, 'more problem')}."
    for table in (*outline.tables, *outline.details):
        yield f"#### {table.title}"
        yield _table(table)
        yield table.rest and f"... {table.rest}."
    if outline.suggestions:
        yield "<details><summary>The rewrites, with code</summary>"
        for suggestion in outline.suggestions:
            yield from _suggestion(suggestion)
        yield "</details>"


def _problem(problem: Problem) -> str:
    lines = [f"  - {_code(place(source))} {_code(source.text)}" for source in problem.sources]
    return "\n".join([f"- {_prose(problem.message)}", *lines])


def _suggestion(suggestion: Suggestion) -> Iterator[str]:
    gain = f"frees {format_bytes(suggestion.bytes_freed)}, {suggestion.effect}"
    yield f"##### {_prose(title_of(suggestion))}: {gain}"
    if source := suggestion.source:
        yield f"At {_code(place(source))} {_code(source.text)}"
    yield _prose(suggestion.why)
    fence = "``" + _ticks(suggestion.code)
    yield "\n".join([f"{fence}python", *printable_lines(suggestion.code), fence])


def _table(table: Table) -> str:
    writers: dict[Style, Callable[[str], str]] = {"number": str, "code": _code, "prose": _prose}
    styles = table.styles
    rule = ["---:" if style == "number" else "---" for style in styles]
    rows = [
        [writers[style](cell) for style, cell in zip(styles, row, strict=True)]
        for row in table.rows
    ]
    return "\n".join(map(_row, [table.header, rule, *rows]))


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _prose(text: str) -> str:
    return " ".join(map(_word, shorten(printable(text), _LONGEST_TEXT).split()))


def _word(word: str) -> str:
    if not _MARKUP.search(word):
        return word
    core = word.rstrip(".,:;")
    is_quoted = re.fullmatch("`[^`]+`", core)
    return (core if is_quoted else _code(core)) + word[len(core) :]


def _code(text: str) -> str:
    text = shorten(printable(text), _LONGEST_TEXT)
    ticks, gap = _ticks(text), " " * ("`" in text)
    return text and f"{ticks}{gap}{text}{gap}{ticks}"


def _ticks(text: str) -> str:
    """More backticks than any run of them in the text."""
    return "`" + max(re.findall("`+", text), key=len, default="")
