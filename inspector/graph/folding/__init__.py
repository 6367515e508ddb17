"""Folding a graph of any size into a few boxes: modules, repeated blocks and unrolled loops."""

from inspector.graph.folding.flame import Flame, flames
from inspector.graph.folding.picture import Box, Picture, opening, picture
from inspector.graph.folding.roles import Role, role, short_name
from inspector.graph.folding.tree import SMALL_GRAPH, Group, charges, fold

__all__ = [
    "SMALL_GRAPH",
    "Box",
    "Flame",
    "Group",
    "Picture",
    "Role",
    "charges",
    "flames",
    "fold",
    "opening",
    "picture",
    "role",
    "short_name",
]
