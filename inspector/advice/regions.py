"""Running some ops again in backward: what several rules offer, and what it keeps."""

from collections.abc import Collection, Sequence

from inspector.advice.savings import Advice, Rewrite, holds_of
from inspector.advice.scene import Scene, device_type
from inspector.graph.model import Node, Storage

PRODUCT_OPS = frozenset(
    """addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum linear matmul mm rmatmul""".split()
)
"""They save their operands before they compute, so a checkpoint that ends in one stops short."""

_UNREPEATABLE = frozenset(("generator", "transformed"))
"""A checkpoint rewinds only the default generators, and runs again outside any transform."""

_GENERATOR_BYTES = 5056
"""The state of the CPU's random generator, which every checkpoint keeps."""


def recompute_code(example: str) -> str:
    return f'''
from torch.utils.checkpoint import checkpoint


def recompute(steps, *tensors):
    """Keep only `tensors`, and run `steps` on them again in backward:

    {example}
    """
    return checkpoint(steps, *tensors, use_reentrant=False)
'''


def recomputing(
    scene: Scene, advice: Advice, anchor: Node, nodes: Sequence[Node], calls: Collection[int] = ()
) -> Rewrite | None:
    """A checkpoint around these nodes and any further `calls`, where one is possible."""
    releases = holds_of(nodes)
    if not releases or any(
        saved.state != "held" for n in nodes for saved in n.saved if saved.storage
    ):
        return None
    inside = {*calls, *(node.call for node in nodes if node.call is not None)}
    if any(not _UNREPEATABLE.isdisjoint(scene.graph.calls[call].options) for call in inside):
        return None
    keeps = operands(scene, nodes, inside)
    start = min(inside, default=0)
    if any((write := scene.last_writes.get(s.id)) and write.id >= start for s in keeps):
        return None  # The second run would start from other values.
    is_on_host = all(device_type(saved) == "cpu" for _, saved in releases)
    return Rewrite(advice, anchor, releases, _GENERATOR_BYTES * is_on_host, keeps, nodes)


def operands(scene: Scene, nodes: Sequence[Node], calls: Collection[int]) -> list[Storage]:
    """The storages that these nodes, made by these calls, take from outside."""
    if calls:
        ids = {storage for call in calls for storage in scene.graph.calls[call].inputs}
        storages = (scene.graph.storages[storage] for storage in sorted(ids))
        return [storage for storage in storages if storage.call not in calls]
    inside = {node.id for node in nodes}
    parents = (parent for node in nodes for parent in scene.parents(node))
    return [scene.result(parent) for parent in parents if parent.id not in inside]
