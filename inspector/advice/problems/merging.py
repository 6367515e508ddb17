"""One problem for all the nodes that have it."""

from collections import defaultdict
from collections.abc import Iterable

from inspector.graph.findings import Problem
from inspector.graph.model import Node, Source

Sighting = tuple[str, tuple[Source, ...], Node]
"""A message, its lines, and one node that it is true of."""


def merged(kind: str, sightings: Iterable[Sighting]) -> list[Problem]:
    nodes: dict[tuple[str, tuple[Source, ...]], dict[int, None]] = defaultdict(dict)
    for message, sources, node in sightings:
        nodes[message, sources][node.id] = None
    return [Problem(kind, *words, tuple(ids)) for words, ids in nodes.items()]
