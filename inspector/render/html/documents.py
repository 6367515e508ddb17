"""The two HTML documents: a page of its own, and the output of a notebook cell."""

import base64
import heapq
from functools import cache
from importlib.resources import files

import jinja2

from inspector.graph.diff import Difference
from inspector.graph.findings import Findings
from inspector.graph.folding import Group, flames, fold
from inspector.graph.kept import kept
from inspector.graph.model import Graph
from inspector.graph.sizes import format_bytes, format_change
from inspector.render.html.payload import payload
from inspector.render.html.view import View
from inspector.render.summary import summarize, summarize_difference

_STATIC_ROWS = 8
_DEFAULT_VIEW = View()

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("inspector.render.html", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(bytes=format_bytes, change=format_change)


@cache
def asset(name: str) -> str:
    """A file of the built viewer."""
    return files("inspector.viewer").joinpath(name).read_text(encoding="utf-8")


def page(
    graph: Graph,
    findings: Findings,
    view: View = _DEFAULT_VIEW,
    difference: Difference | None = None,
) -> str:
    """One self-contained file. With a `difference`, `graph` and `findings` are the later ones."""
    return _page(graph, fold(graph), findings, view, difference)


def cell(
    graph: Graph,
    findings: Findings,
    view: View = _DEFAULT_VIEW,
    difference: Difference | None = None,
) -> str:
    """The page in a sandboxed frame, then a summary for wherever frames are stripped."""
    root = fold(graph)
    bars = flames(graph, root)
    picture = _templates.get_template("flame.svg.jinja").render(flames=bars, total=root.nbytes)
    return _templates.get_template("cell.html.jinja").render(
        page=_page(graph, root, findings, view, difference),
        height=view.height,
        host_style=asset("host.css"),
        summary=summarize_difference(difference) if difference else summarize(graph, findings),
        picture=base64.b64encode(picture.encode()).decode() if bars else None,
        problems=findings.problems[:_STATIC_ROWS],
        suggestions=findings.suggestions[:_STATIC_ROWS],
        changes=difference and difference.changes[:_STATIC_ROWS],
        largest=heapq.nlargest(_STATIC_ROWS, kept(graph), key=lambda row: row.tensor.nbytes),
        nodes=graph.nodes,
    )


def _page(
    graph: Graph, root: Group, findings: Findings, view: View, difference: Difference | None
) -> str:
    return _templates.get_template("page.html.jinja").render(
        title=graph.title,
        payload=payload(graph, root, findings, view, difference),
        script=asset("dist/viewer.js"),
    )
