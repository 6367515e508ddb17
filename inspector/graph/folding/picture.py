"""A cut through the tree of groups that is small enough to read."""

import heapq
from collections.abc import Callable, Iterator

from inspector.graph.folding.tree import MAX_PARTS, Group, charges, fold
from inspector.graph.model import Graph, Node, Record


class Box(Record, frozen=True):
    """One node, or several folded together."""

    label: str
    nodes: range
    """The ids of the nodes in it."""
    nbytes: int
    """Its share of `activation_bytes`."""
    node: Node | None = None
    """The node, with its saved tensors, where the box is just one."""


class Picture(Record, frozen=True):
    boxes: tuple[Box, ...]
    """In forward order. Each node is in exactly one."""
    edges: tuple[tuple[int, int], ...]
    """Indices into `boxes`, from producer to user. Gradients flow the other way."""
    note: str
    """A sentence on what is folded. Empty if nothing is."""


def picture(graph: Graph, limit: int = MAX_PARTS) -> Picture:
    """The graph as flat boxes and edges: at most `limit` boxes, unless the top level has more.

    The costliest groups are opened first. An open repeat shows its first member and one box for
    the others. The boxes' bytes add up to `activation_bytes`.
    """
    root, charged = fold(graph), charges(graph)
    opened = {id(group) for group in opening(root, limit)}

    def boxes_of(part: Group | int) -> Iterator[Box]:
        if isinstance(part, int):
            node = graph.nodes[part]
            yield Box(node.name, range(part, part + 1), charged[part], node)
        elif id(part) not in opened:
            yield Box(part.label(), range(part.start, part.stop), part.nbytes)
        elif part.kind == "repeat":
            first = part.children[0]
            yield from boxes_of(first)
            label = f"{len(part.children) - 1:,} more of {part.label()}"
            yield Box(label, range(first.stop, part.stop), part.nbytes - first.nbytes)
        else:
            for inner in part.parts():
                yield from boxes_of(inner)

    boxes = tuple(boxes_of(root))
    box_of = [index for index, box in enumerate(boxes) for _ in box.nodes]
    edges = {
        (box_of[producer], box_of[node.id])
        for node in graph.nodes
        for producer in node.inputs
        if producer is not None and box_of[producer] != box_of[node.id]
    }
    folded = [len(box.nodes) for box in boxes if box.node is None]
    into = "1 box" if len(folded) == 1 else f"{len(folded)} boxes"
    note = f"{sum(folded):,} of {len(graph.nodes):,} nodes are folded into {into}."
    return Picture(boxes, tuple(sorted(edges)), note if folded else "")


def opening(
    root: Group, limit: int, drawn: Callable[[int], bool] = lambda _: True, frame: int = 0
) -> list[Group]:
    """The groups to open, costliest first, while what shows takes the room of `limit` boxes.

    The root is always open, and a repeat opens together with its first member. Nodes that are not
    `drawn` take no room, and an open group takes that of `frame` boxes.
    """
    opened: list[Group] = []
    room = 1 - frame
    queue = [(0, 0, root)]
    while queue:
        groups = [heapq.heappop(queue)[-1]]
        while groups[-1].kind == "repeat":
            groups.append(groups[-1].children[0])
        parts = sum(isinstance(part, Group) or drawn(part) for part in groups[-1].parts())
        rests = len(groups) - 1
        added = parts - 1 + rests + frame * len(groups)
        if not opened or room + added <= limit:
            room += added
            opened += groups
            for child in groups[-1].children:
                heapq.heappush(queue, (-child.nbytes, child.start, child))
    return opened
