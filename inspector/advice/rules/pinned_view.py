"""A small view that keeps all of a large storage alive."""

from collections.abc import Iterator

from inspector.advice import facts
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Scene
from inspector.graph.model import Node, SavedTensor
from inspector.graph.sizes import format_bytes

_CODE = '''
def compact(view):
    """Wrap the slice where it is used: head(compact(x[:, 0]))"""
    return view.clone()
'''


def pinned_view(scene: Scene) -> Iterator[Rewrite]:
    for storage, holds in scene.releasable.items():
        kept, whole = sum(s.nbytes for _, s in holds), scene.graph.storages[storage].nbytes
        if not 0 < 4 * kept <= 3 * whole or len(holds) < scene.holds[storage]:
            continue
        if all(_is_operand(scene, scene.nodes[node], saved) for node, saved in holds):
            nodes = [scene.nodes[node] for node, _ in holds]
            op, is_exact = scene.op(nodes[0]), all(_has_contiguous_rows(s) for _, s in holds)
            yield Rewrite(_advice(op, kept, whole, is_exact), nodes[0], holds, kept, (), nodes)


def _is_operand(scene: Scene, node: Node, saved: SavedTensor) -> bool:
    """Whether the user passed it in, and so can pass a copy."""
    if (call := scene.call(node)) is not None:
        return bool(saved.storage and saved.storage.id in call.inputs) and not call.inplace
    return any(parent.name in facts.VIEW_NODES for parent in scene.parents(node))


def _has_contiguous_rows(saved: SavedTensor) -> bool:
    """Otherwise the copy may run through another kernel, which rounds differently."""
    return 1 in (saved.strides or ())[-2:]


def _advice(op: str, kept: int, whole: int, is_exact: bool) -> Advice:
    return Advice(
        "pinned-view",
        f"Clone the slice that {op} keeps",
        f"{op} saves a view of {format_bytes(kept)}, which keeps its whole storage of"
        f" {format_bytes(whole)} alive. Nothing else needs the rest.",
        _CODE,
        "identical" if is_exact else "rounding",
        slim_rule="views",
    )
