"""What an author may choose about how the viewer opens."""

from dataclasses import dataclass

from inspector.errors import InspectorError
from inspector.graph.diff import Difference
from inspector.graph.folding import charges, short_name
from inspector.graph.model import Graph, Node

PANES = ("graph", "tensors", "source", "suggestions", "timeline", "changes")
_MIN_HEIGHT = 240


@dataclass(frozen=True)
class View:
    pane: str | None = None
    """One of `PANES`. By default the graph, or the changes where there are two reports."""
    node: Node | int | str | None = None
    """The node to select: itself, its id, or the costliest with this name or in this module."""
    height: int = 680
    """In pixels. A saved page fills the window instead."""

    def __post_init__(self) -> None:
        if self.pane is not None and self.pane not in PANES:
            raise InspectorError(f"There is no pane {self.pane!r}: choose {', '.join(PANES)}.")
        if isinstance(self.node, bool) or not isinstance(self.node, Node | int | str | None):
            raise InspectorError(
                f"node cannot be a {type(self.node).__name__}:"
                " give a node, its id, its name or a module path."
            )
        if not isinstance(self.height, int) or self.height < _MIN_HEIGHT:
            raise InspectorError(
                f"height cannot be {self.height!r}:"
                f" give a whole number of pixels, at least {_MIN_HEIGHT}."
            )

    def opening_pane(self, graph: Graph, difference: Difference | None) -> str:
        if self.pane == "timeline" and not graph.timeline:
            raise InspectorError("This report has no timeline: make it with inspector.profile.")
        if self.pane == "changes" and difference is None:
            raise InspectorError("One report has no changes: show inspector.diff(before, after).")
        return self.pane or ("changes" if difference else "graph")

    def selected_node(self, graph: Graph) -> int | None:
        wanted = self.node.id if isinstance(self.node, Node) else self.node
        if isinstance(wanted, str):
            matches = [node.id for node in graph.nodes if _answers_to(node, wanted)]
            if not matches:
                raise InspectorError(
                    f"No node is named {wanted!r} or is in such a module:"
                    " report.nodes lists each node's name and module."
                )
            return max(matches, key=charges(graph).__getitem__)
        if wanted is not None and not 0 <= wanted < len(graph.nodes):
            raise InspectorError(
                f"There is no node {wanted}: ids run from 0 to {len(graph.nodes) - 1}."
            )
        return wanted


def _answers_to(node: Node, text: str) -> bool:
    names = (node.name.lower(), short_name(node.name).lower())
    return text.lower() in names or f".{text}." in f".{node.module}."
