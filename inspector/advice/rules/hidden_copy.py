"""An upcast, a repeat or a change of layout whose result is kept, where its source would do."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.attention_pattern import SDPA
from inspector.advice.regions import PRODUCT_OPS, recompute_code, recomputing
from inspector.advice.savings import CHEAP, Advice, Rewrite
from inspector.advice.scene import Scene, itemsize, numel, result_bytes
from inspector.graph.model import Node, SavedTensor

_USERS = PRODUCT_OPS | facts.CHEAP_OPS
_KINDS = {
    "upcast": "a wider copy",
    "repeat-copy": "a copy with repeats",
    "layout-copy": "a copy in another layout",
}


class _Copy(NamedTuple):
    kind: str
    op: str
    maker: Node | None
    call: int | None


def hidden_copy(scene: Scene) -> Iterator[Rewrite]:
    copies: dict[int, list[_Copy]] = defaultdict(list)
    for holds in scene.releasable.values():
        first, last = scene.nodes[holds[0][0]], scene.nodes[holds[-1][0]]
        is_one_call = scene.step(first)[0] is scene.step(last)[0]
        if is_one_call and _is_quick(scene, first) and (copy := _copy(scene, holds[0][1])):
            copies[scene.step(first)[-1].id].append(copy)
    for user_id, found in copies.items():
        user = scene.nodes[user_id]
        nodes = {node.id: node for node in scene.step(user)}
        for copy in found:
            nodes.update((node.id, node) for node in _between(scene, copy.maker, user))
        advice = _advice(found[0].kind, found[0].op, scene.op(user))
        calls = [copy.call for copy in found if copy.call is not None]
        region = [nodes[node] for node in sorted(nodes)]
        if rewrite := recomputing(scene, advice, found[0].maker or user, region, calls):
            yield rewrite


def _is_quick(scene: Scene, user: Node) -> bool:
    """Whether a checkpoint around this node's call would be about the copy, and little else."""
    is_fused_attention = scene.op(user) == SDPA and user.name.startswith("ScaledDotProduct")
    return is_fused_attention or scene.op(user) in _USERS


def _copy(scene: Scene, saved: SavedTensor) -> _Copy | None:
    storage = saved.storage
    if storage is None or storage.id in scene.last_writes:
        return None
    if saved.producer is not None:
        maker = scene.origin(saved.producer)
        if maker.name not in ("ToCopyBackward0", "CloneBackward0", "RepeatBackward0"):
            return None
        source, op = scene.result(scene.parents(maker)[0]), scene.op(maker)
        is_wider = itemsize(source.dtype) < itemsize(storage.dtype)
        if maker.name == "ToCopyBackward0" and not is_wider:
            return None
        is_longer = result_bytes(maker) > source.nbytes
    elif storage.call is not None and (op := storage.op or "") in facts.CAST_OPS | facts.COPY_OPS:
        maker, inputs = None, scene.graph.calls[storage.call].inputs
        if not inputs:
            return None
        source = scene.graph.storages[inputs[0]]
        is_wider = itemsize(source.dtype) < itemsize(storage.dtype)
        is_longer = numel(storage) > numel(source)
    else:
        return None
    kind = "upcast" if is_wider else "repeat-copy" if is_longer else "layout-copy"
    return _Copy(kind, op, maker, storage.call)


def _between(scene: Scene, maker: Node | None, user: Node) -> list[Node]:
    """The copy's own nodes, and the views that lead from it to its user."""
    nodes = [] if maker is None else list(scene.step(maker))
    while nodes and len(users := scene.users(nodes[-1])) == 1 and users[0].id < user.id:
        if users[0].name not in facts.VIEW_NODES:
            break
        nodes += users
    return nodes


@cache
def _advice(kind: str, op: str, user: str) -> Advice:
    example = f"{user}(x, ...)" if op == user else f"{user}(x.{op}(...), ...)"
    return Advice(
        kind,
        f"Redo the copy that {op} makes, instead of keeping it",
        f"{op} makes {_KINDS[kind]}, and {'backward' if op == user else user} keeps it."
        " Keeping its source costs less, and the copy is quick to make again.",
        recompute_code(f"y = recompute(lambda x: {example}, x)"),
        "identical",
        CHEAP,
        slim_rule=None if op == user else "casts" if kind == "upcast" else "recompute",
        rebuilds=True,
    )
