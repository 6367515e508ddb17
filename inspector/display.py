"""How a report and a diff reach the reader: in a notebook, in a terminal, or as a file."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from rich.console import RenderableType

from inspector import files
from inspector.graph.diff import Difference
from inspector.graph.findings import Findings
from inspector.graph.model import Graph
from inspector.render import text
from inspector.render.markdown import markdown
from inspector.render.outline import Outline

Options = dict[str, Any]

_SCREEN_ROWS = 5
_MARKDOWN_ROWS = 10
_FULL_ROWS = 100


class Displayable(ABC):
    SUFFIXES: ClassVar[tuple[str, ...]] = (".html", ".md")

    def show(self, *, pane: str | None = None, node: Any = None, height: int | None = None) -> None:
        """Show the viewer in a notebook, and the text elsewhere.

        The options choose the opening pane, the selected node and the height in pixels.
        """
        from IPython.display import display

        markup = self._html({"pane": pane, "node": node, "height": height}, is_page=False)
        display(_Shown(markup, str(self)))

    def save(self, path: files.PathLike, *, pane: str | None = None, node: Any = None) -> Path:
        """Write the format that the suffix names, and return the path. A failure changes nothing.

        The options choose how an HTML file opens.
        """
        suffix = files.check_destination(path, self.SUFFIXES)
        return files.write(path, self._render(suffix, {"pane": pane, "node": node}))

    def to_markdown(self) -> str:
        """The text that `save` writes to a .md file, short enough for a pull request."""
        return markdown(self._outline(_MARKDOWN_ROWS))

    def to_rich(self, full: bool = False) -> RenderableType:
        """What a terminal shows. In full, it has longer tables and the code of each suggestion."""
        return text.renderable(self._outline(_FULL_ROWS if full else _SCREEN_ROWS), full)

    def __repr__(self) -> str:
        # Here, because IPython would prefer a subclass's `__repr__` to `_repr_pretty_`.
        title, total = self._gist()
        return f"<{type(self).__name__} {title!r}: {total}>"

    def __str__(self) -> str:
        return text.plain(self.to_rich())

    def __rich__(self) -> RenderableType:
        return self.to_rich()

    def _repr_html_(self) -> str:
        return self._html({}, is_page=False)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _render(self, suffix: str, options: Options) -> str | bytes:
        return self.to_markdown() if suffix == ".md" else self._html(options, is_page=True)

    def _html(self, options: Options, is_page: bool) -> str:
        from inspector.render import html  # Printing need not wait for the templates.

        view = html.View(**{name: value for name, value in options.items() if value is not None})
        graph, findings, difference = self._subject()
        return (html.page if is_page else html.cell)(graph, findings, view, difference)

    @abstractmethod
    def _gist(self) -> tuple[str, str]:
        """The title and the total."""

    @abstractmethod
    def _outline(self, limit: int) -> Outline: ...

    @abstractmethod
    def _subject(self) -> tuple[Graph, Findings, Difference | None]:
        """What the viewer shows."""


class _Shown:
    def __init__(self, markup: str, plain: str) -> None:
        self._markup, self._plain = markup, plain

    def __repr__(self) -> str:
        return self._plain

    def _repr_html_(self) -> str:
        return self._markup
