"""Casts that need not be made again and again, or at all."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.regions import PRODUCT_OPS
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import LEAF, Hold, Scene, numel
from inspector.graph.model import Node, Storage

_CACHE = '''
import torch


def autocast(device_type):
    """Put the whole loop in one block, which casts each trainable weight once."""
    return torch.autocast(device_type, torch.{dtype}, cache_enabled=True)
'''
_ONCE = '''
import torch


def cast_once(x):
    """Call this before the first use, and pass the result to the uses listed, and no others."""
    return x.to(torch.{dtype})
'''
_STORE = '''
import torch


def store_cast(layer):
    """Call this once on each frozen layer listed. Its checkpoints are then in {dtype} too."""
    layer.{name}.data = layer.{name}.data.to(torch.{dtype})
'''


class _Cast(NamedTuple):
    source: Storage
    copy: Storage
    maker: Node | None
    """None where the source needs no gradient."""
    holds: list[Hold]


def repeated_cast(scene: Scene) -> Iterator[Rewrite]:
    twins: dict[object, list[_Cast]] = defaultdict(list)
    for cast in _casts(scene):
        target = cast.copy.dtype, cast.copy.device
        twins[cast.source.id, cast.maker and cast.maker.inputs, target].append(cast)
    for casts in twins.values():
        first = casts[0]
        if len(casts) > 1 and not _is_rewritten(scene, first):
            holds = [hold for cast in casts for hold in cast.holds]
            nodes = [scene.nodes[node] for node, _ in holds]
            advice = _advice(first.source.kind, first.copy.dtype, len(casts), *_needs(scene, first))
            yield Rewrite(advice, nodes[0], holds, 0, [first.copy], nodes)


def frozen_cast(scene: Scene) -> Iterator[Rewrite]:
    """Autocast copies a frozen weight at every step, and the graph keeps the copy."""
    casts = [c for c in _casts(scene) if c.maker is None and c.source.kind == "parameter"]
    used_as_is = {
        storage
        for call in (scene.graph.calls if casts else ())
        if "autocast" not in call.options or call.op not in PRODUCT_OPS
        for storage in call.inputs
    }
    for cast in casts:
        name = (cast.source.name or "weight").rpartition(".")[2]
        if cast.source.id not in used_as_is and name.isidentifier():
            yield Rewrite(
                _storing(name, cast.copy.dtype), scene.nodes[cast.holds[0][0]], cast.holds
            )


def _casts(scene: Scene) -> Iterator[_Cast]:
    """Every kept copy of a whole storage in another dtype."""
    for storage_id, holders in scene.releasable.items():
        copy, producer = scene.graph.storages[storage_id], holders[0][1].producer
        maker = None if producer is None else scene.origin(producer)
        source = _source(scene, copy, maker)
        if source is None or storage_id in scene.last_writes:
            continue
        if source.dtype != copy.dtype and numel(source) == numel(copy):
            yield _Cast(source, copy, maker, holders)


def _source(scene: Scene, copy: Storage, maker: Node | None) -> Storage | None:
    if maker is not None:
        return scene.result(scene.parents(maker)[0]) if maker.name == "ToCopyBackward0" else None
    if copy.call is None:
        return None
    call = scene.graph.calls[copy.call]
    if call.op in facts.CAST_OPS:
        candidates = call.inputs[:1]
    elif call.options.get("autocast") == copy.dtype and copy.id not in call.outputs:
        others = (node for node in scene.nodes_of([call.id]) if node.name == "ToCopyBackward0")
        with_gradient = {scene.result(scene.parents(node)[0]).id for node in others}
        candidates = tuple(storage for storage in call.inputs if storage not in with_gradient)
    else:
        return None
    # No node says which operand was cast, so it has to be the only one of its shape.
    storages = (scene.graph.storages[storage] for storage in candidates)
    alike = [s for s in storages if s.shape == copy.shape and s.dtype != copy.dtype]
    return alike[0] if len(alike) == 1 else None


def _is_rewritten(scene: Scene, cast: _Cast) -> bool:
    """Whether the source changed after this cast, so that later ones differ."""
    write = scene.last_writes.get(cast.source.id)
    return write is not None and write.id > (cast.copy.call or 0)


def _needs(scene: Scene, cast: _Cast) -> tuple[bool, bool]:
    """Whether a gradient flows through the cast, and whether autocast's cache would take it."""
    if cast.maker is None:
        return False, False
    call = scene.call(cast.maker)
    is_automatic = call is not None and "autocast" in call.options and call.op not in facts.CAST_OPS
    is_weight = scene.parents(cast.maker)[0].name == LEAF and cast.source.dtype == "float32"
    return True, is_automatic and is_weight and cast.copy.dtype == (
        call and call.options["autocast"]
    )


@cache
def _advice(kind: str, dtype: str, count: int, has_gradient: bool, is_cacheable: bool) -> Advice:
    what = "parameter" if kind == "parameter" else "tensor"
    why = f"{count} kept storages are duplicates: each is a cast of the same {what} to {dtype}."
    if is_cacheable:
        title, code = "Turn autocast's cache on", _CACHE
    else:
        title, code = f"Cast the {what} to {dtype} once", _ONCE
        if kind == "parameter" and not has_gradient:
            why += " Autocast never caches a frozen weight."
    return Advice(
        "repeated-cast",
        title,
        why,
        code.format(dtype=dtype),
        # The gradients of the uses are then added up before the cast back, not after.
        "rounding" if has_gradient else "identical",
        slim_rule="casts",
    )


@cache
def _storing(name: str, dtype: str) -> Advice:
    return Advice(
        "frozen-cast",
        f"Store the frozen weights in {dtype}",
        f"Autocast casts each frozen weight to {dtype} at every step, and backward keeps the copy."
        " Nothing here uses the original.",
        _STORE.format(name=name, dtype=dtype),
        "identical",
        slim_rule="casts",
    )
