"""Which nodes are plumbing that a reader may want out of the way."""

import re
from functools import lru_cache
from typing import Literal

from inspector.graph.model import Node

Role = Literal["op", "view", "parameter", "leaf"]

_VIEWS = frozenset(
    {
        *("Alias", "AsStrided", "Diagonal", "Expand", "Permute", "ReshapeAlias", "Select"),
        *("Slice", "Split", "SplitWithSizes", "Squeeze", "T", "Transpose", "Unbind", "Unfold"),
        *("UnsafeSplit", "UnsafeSplitWithSizes", "UnsafeView", "Unsqueeze", "View"),
        *("ViewAsComplex", "ViewAsReal"),
    }
)


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """ "Gather" for "GatherBackward0"."""
    return re.sub(r"(?<=.)Backward\d*$", "", name.rpartition("::")[2])


def role(node: Node) -> Role:
    if node.name == "AccumulateGrad":
        held = (saved.storage for saved in node.saved if saved.storage)
        return "parameter" if all(storage.kind == "parameter" for storage in held) else "leaf"
    is_view = not node.saved and len(node.inputs) == 1 and short_name(node.name) in _VIEWS
    return "view" if is_view else "op"
