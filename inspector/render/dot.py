"""The graph folded to a readable size, for Graphviz. Only the image formats need its `dot`."""

import textwrap
from collections.abc import Iterable, Iterator

import graphviz

from inspector.errors import InspectorError
from inspector.graph import totals
from inspector.graph.folding import Box, picture
from inspector.graph.model import Graph, Node, SavedTensor
from inspector.graph.sizes import format_bytes
from inspector.render import summary
from inspector.render.words import printable, shape_text, shorten

_BOXES = 60
_SAVED_PER_BOX = 4
_LONGEST_LINE = 200
_PALEST, _DEEPEST = (255, 228, 230), (244, 83, 104)
"""One hue, so that the order survives colour blindness, and not torchviz's orange."""


def drawing(graph: Graph, file_format: str) -> str | bytes:
    digraph = folded(graph)
    if file_format == "dot":
        return str(digraph.source)
    try:
        return bytes(digraph.pipe(format=file_format, quiet=True))
    except graphviz.ExecutableNotFound:
        raise InspectorError(
            f"Saving a .{file_format} file needs Graphviz's dot: install it with"
            " apt install graphviz, brew install graphviz or conda install graphviz,"
            " or save an .html file, which needs nothing."
        ) from None
    except graphviz.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip()
        raise InspectorError(
            f"Graphviz's dot failed ({reason}): save an .html or a .dot file instead."
        ) from error


def folded(graph: Graph) -> graphviz.Digraph:
    flat = picture(graph, limit=_BOXES)
    digraph = graphviz.Digraph(
        graph_attr={"fontname": "sans-serif", "labelloc": "t", "ranksep": "0.2"},
        node_attr={"fontname": "sans-serif", "fontsize": "10", "shape": "box", "height": "0.2"},
        edge_attr={"color": "gray40", "arrowsize": "0.6"},
    )
    digraph.graph_attr["label"] = caption(graph, flat.note)
    largest = max((box.nbytes for box in flat.boxes), default=0)
    for index, box in enumerate(flat.boxes):
        digraph.node(
            str(index),
            label(_lines(box)),
            fillcolor=colour(box.nbytes, largest) or "white",
            style="filled,rounded" if box.node else "filled,bold",
        )
    digraph.edges((str(producer), str(user)) for producer, user in flat.edges)
    return digraph


def caption(graph: Graph, *notes: str) -> str:
    sentences = f"{graph.title}: {summary.total(graph)}", *summary.caveats(graph), *notes
    return label(line for text in sentences for line in textwrap.wrap(printable(text)))


def label(lines: Iterable[str]) -> str:
    """Escaped, since Graphviz reads backslashes, entities and outer angle brackets."""
    texts = (shorten(printable(line), _LONGEST_LINE).replace("&", "&amp;") for line in lines)
    return graphviz.nohtml(r"\n".join(map(graphviz.escape, texts)))  # type: ignore[no-any-return]


def colour(nbytes: int, largest: int) -> str | None:
    if not nbytes:
        return None
    depth = (nbytes / largest) ** 0.5
    channels = (round(a + (b - a) * depth) for a, b in zip(_PALEST, _DEEPEST, strict=True))
    return "#" + bytes(channels).hex()


def _lines(box: Box) -> Iterator[str]:
    yield box.label
    if box.node and (owner := _owner(box.node)):
        yield owner
    if box.nbytes:
        yield format_bytes(box.nbytes)
    saved = list(filter(None, map(_describe, box.node.saved))) if box.node else []
    yield from saved[:_SAVED_PER_BOX]
    if len(saved) > _SAVED_PER_BOX:
        yield f"and {len(saved) - _SAVED_PER_BOX:,} more"


def _owner(node: Node) -> str:
    """The parameter of a leaf's node, or else the module."""
    leaves = (saved.storage for saved in node.saved if saved.name == "variable")
    return next((leaf.name for leaf in leaves if leaf and leaf.name), node.module)


def _describe(saved: SavedTensor) -> str | None:
    """Only a slot that costs something, or whose state is out of the ordinary."""
    if saved.state not in ("held", "empty"):
        return f"{saved.name}: {saved.state}"
    if saved.storage and totals.is_cost(saved.storage):
        return f"{saved.name}: {shape_text(saved.shape or ())} {saved.dtype}"
    return None
