"""Where the bytes are, as a flame graph in which the members of a repeat are added together."""

from collections import defaultdict
from collections.abc import Iterator

from inspector.graph.folding.roles import short_name
from inspector.graph.folding.tree import Group, charges, relative
from inspector.graph.model import Graph, Node, Record

_ROWS = 5
_NARROWEST = 1 / 500


class Flame(Record, frozen=True):
    """One bar. Those in the row below it, within its extent, are its parts."""

    label: str
    row: int
    offset: int
    """The bytes to its left."""
    nbytes: int
    example: Group | int
    """The first group, or the id of the first node, that it stands for."""


def flames(graph: Graph, root: Group) -> list[Flame]:
    """The bars, largest first within their parent. Any too narrow to see is left out."""
    charged = charges(graph)

    def parts(group: Group, within: str) -> Iterator[tuple[str, Group | int, str]]:
        """What costs bytes directly inside `group`: its label, itself, and the module it is in."""
        if group.kind == "module":
            within = group.path
        for part in group.parts():
            if isinstance(part, int):
                if charged[part]:
                    yield _node_label(graph.nodes[part], within), part, within
            elif group.kind == "repeat" or part.kind == "section":
                yield from parts(part, within)
            elif part.nbytes:
                yield part.label(within), part, within

    def bars(groups: list[tuple[Group, str]], row: int, offset: int) -> Iterator[Flame]:
        sizes: dict[str, int] = defaultdict(int)
        examples: dict[str, Group | int] = {}
        below: dict[str, list[tuple[Group, str]]] = defaultdict(list)
        for group, within in groups:
            for label, part, inside in parts(group, within):
                examples.setdefault(label, part)
                sizes[label] += charged[part] if isinstance(part, int) else part.nbytes
                if isinstance(part, Group):
                    below[label].append((part, inside))
        for label, nbytes in sorted(sizes.items(), key=lambda item: -item[1]):
            if nbytes < root.nbytes * _NARROWEST:
                return
            yield Flame(label, row, offset, nbytes, examples[label])
            if row + 1 < _ROWS:
                yield from bars(below[label], row + 1, offset)
            offset += nbytes

    return list(bars([(root, "")], 0, 0))


def _node_label(node: Node, within: str) -> str:
    """Its module where that has a name, such as "fc1", and else its op."""
    module = relative(node.module, within)
    return module if module.strip("0123456789.") else short_name(node.name)
