"""A small view that keeps all of a large storage alive."""

from collections import defaultdict
from collections.abc import Iterator

from inspector.advice import facts
from inspector.advice.savings import Advice, Hold, Rewrite
from inspector.advice.scene import Scene, held
from inspector.graph.model import Node, SavedTensor
from inspector.graph.sizes import format_bytes

_CODE = '''
def compact(view):
    """Wrap the slice where it is used: head(compact(x[:, 0]))"""
    return view.clone()
'''


def pinned_view(scene: Scene) -> Iterator[Rewrite]:
    views: dict[int, list[Hold]] = defaultdict(list)
    for node in scene.nodes:
        for saved in node.saved and held(node):
            storage = saved.storage
            if storage and 0 < 2 * saved.nbytes <= storage.nbytes and storage.id in scene.holds:
                if _is_operand(scene, node, saved):
                    views[storage.id].append((node.id, saved))
    # One pair of sizes for each line, so that its repeats stay one suggestion.
    advice: dict[object, Advice] = {}
    for storage_id, holds in views.items():
        nodes = [scene.nodes[node] for node, _ in holds]
        kept, whole = sum(s.nbytes for _, s in holds), scene.graph.storages[storage_id].nbytes
        if len(holds) == scene.holds[storage_id] and 4 * kept <= 3 * whole:
            is_exact = all(_has_contiguous_rows(saved) for _, saved in holds)
            key = nodes[0].source, scene.op(nodes[0]), is_exact
            if key not in advice:
                advice[key] = _advice(scene.op(nodes[0]), kept, whole, is_exact)
            yield Rewrite(advice[key], nodes[0], holds, kept, (), nodes)


def _is_operand(scene: Scene, node: Node, saved: SavedTensor) -> bool:
    """Whether the user passed it in, and so can pass a copy."""
    if (call := scene.call(node)) is not None:
        return bool(saved.storage and saved.storage.id in call.inputs) and not call.inplace
    return any(parent.name in facts.VIEW_NODES for parent in scene.parents(node))


def _has_contiguous_rows(saved: SavedTensor) -> bool:
    """Otherwise the copy may run through another kernel, which rounds differently."""
    return bool(saved.strides) and 1 in (saved.strides or ())[-2:]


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
