"""Max pooling's int64 indices, each of which only has to count the positions in one plane."""

from collections.abc import Iterator
from functools import cache
from math import prod

from inspector.advice import facts
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Scene, numel, slot


def pool_indices(scene: Scene) -> Iterator[Rewrite]:
    for node in scene.named(facts.MAX_POOLS):
        indices, pooled = slot(node, "result1"), slot(node, "self")
        if indices and pooled and pooled.shape:
            dims = 3 if "3D" in node.name else 2
            plane = prod(pooled.shape[-dims:])
            width = 1 if plane <= 2**7 else 2 if plane <= 2**15 else 4 if plane <= 2**31 else 8
            advice = _advice(node.name, dims)
            yield Rewrite(advice, node, [(node.id, indices)], width * numel(indices))


@cache
def _advice(node_name: str, dims: int) -> Advice:
    return Advice(
        "pool-indices",
        "Keep max pooling's indices in a narrower type",
        "Each index is a position within one plane of the input, and takes eight bytes.",
        f'''
import torch


def narrow_indices(result):
    """Wrap the call: y = narrow_indices(pool(x))"""
    node = result.grad_fn
    while node is not None and node.name() != "{node_name}":
        node = node.next_functions[0][0] if node.next_functions else None
    if node is not None and node._raw_saved_result1.unpack_hook is None:
        last = node._saved_self.shape[-{dims}:].numel() - 1
        types = torch.int8, torch.int16, torch.int32, torch.int64
        dtype = next(dtype for dtype in types if last <= torch.iinfo(dtype).max)
        node._raw_saved_result1.register_hooks(lambda i: i.to(dtype, copy=True), lambda i: i.long())
    return result
''',
        "identical",
        slim_rule="indices",
    )
