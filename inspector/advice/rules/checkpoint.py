"""Checkpointing: the blocks that free most for the arithmetic that they repeat."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import isqrt, prod
from typing import NamedTuple

from inspector.advice import facts
from inspector.advice.regions import recomputing
from inspector.advice.savings import COSTLY, Advice, Ledger, Rewrite
from inspector.advice.scene import Scene, numel, slot
from inspector.advice.wording import listed, paths
from inspector.graph.model import ModuleCall, Node
from inspector.graph.sizes import format_bytes
from inspector.graph.totals import activation_bytes

_LEAST_GAIN = 0.15
"""As a share of the activation bytes."""
_NOTHING_YET = Advice("checkpoint", "", "", "", "identical")
_REGIONS = ("checkpoint", "compiled")
_NORMS_WITH_STATISTICS = ("batch_norm", "instance_norm")

_BLOCKS = '''
from functools import partial

from torch.utils.checkpoint import checkpoint


def checkpoint_blocks(model):
    """Call this once, before training."""
    for path in {paths}:
        block = model.get_submodule(path)
        block.forward = partial({runner}, block.forward, use_reentrant=False{extra})
'''
_KEEPING_STATISTICS = '''

@contextmanager
def buffers_restored(block):
    before = [(buffer, buffer.clone()) for buffer in block.buffers()]
    try:
        yield
    finally:
        for buffer, values in before:
            buffer.data.copy_(values)


def contexts(block):
    """The second run must not update the running statistics again."""
    return nullcontext(), buffers_restored(block)
'''
_COPYING_LISTS = '''

def checkpoint_with_copies(forward, *args, **options):
    """The second run must see each list as it was, and not what has been appended since."""
    return checkpoint(forward, *(list(a) if type(a) is list else a for a in args), **options)
'''
_SEGMENTS = '''
from torch.utils.checkpoint import checkpoint


def run_in_segments(layers, x):
    """Use in place of layers(x)."""
    for start in range(0, len(layers), {length}):
        x = checkpoint(layers[start : start + {length}], x, use_reentrant=False)
    return x
'''


class _Plan(NamedTuple):
    rewrites: list[Rewrite]
    gain: int
    """What is gone even while backward rebuilds the largest block."""
    share: float
    """Of the forward pass's arithmetic, how much runs twice."""
    blocks: list[tuple[ModuleCall, range]]

    @property
    def thrift(self) -> float:
        return self.gain / self.share


def checkpoint_blocks(scene: Scene) -> Iterator[Rewrite]:
    plans = [
        plan
        for visits in _families(scene)
        if (plan := _plan(scene, [(visit, scene.spans[visit.id]) for visit in visits]))
    ]
    if not plans:
        return
    largest = max(plans, key=lambda plan: plan.gain)
    worthwhile = [plan for plan in plans if 3 * plan.gain >= largest.gain]
    thriftiest = max(worthwhile, key=lambda plan: plan.thrift)
    is_much_thriftier = thriftiest.thrift > 1.25 * largest.thrift
    if is_much_thriftier:
        yield from _wrapping(scene, thriftiest)
    # That alone may not be enough to fit, so a much larger saving is offered as well.
    if not is_much_thriftier or largest.gain > 1.25 * thriftiest.gain:
        yield from _wrapping(scene, largest)


def checkpoint_segments(scene: Scene) -> Iterator[Rewrite]:
    """A long sequence of layers has no blocks to wrap, so it is cut into segments."""
    children: dict[int | None, list[ModuleCall]] = defaultdict(list)
    for visit in scene.graph.module_calls:
        children[visit.parent].append(visit)
    for parent in scene.graph.module_calls:
        layers = children.get(parent.id, [])
        if parent.type != "Sequential" or len(layers) < 8 or any(v.id in children for v in layers):
            continue
        length = 2 * isqrt(len(layers) // 2)
        groups = (layers[start : start + length] for start in range(0, len(layers), length))
        spans = [[scene.spans[v.id] for v in group if v.id in scene.spans] for group in groups]
        plan = _plan(scene, [(parent, range(s[0].start, s[-1].stop)) for s in spans if s])
        if plan and not _updates_statistics(scene, scene.spans[parent.id]):
            what = f"{parent.path or 'the layers'} in segments of {length}"
            advice = _advice(scene, plan, what, _SEGMENTS.format(length=length))
            yield from (rewrite._replace(advice=advice) for rewrite in plan.rewrites)


def _families(scene: Scene) -> list[list[ModuleCall]]:
    """Calls of one type of module, none of them inside another."""
    visits = scene.graph.module_calls
    families = defaultdict(list)
    for visit in visits:
        if visit.path and len(scene.spans.get(visit.id, ())) > 1:
            lineage = [visit]
            while (parent := lineage[-1].parent) is not None:
                lineage.append(visits[parent])
            # A module that the model does not own is named after its class, and has no path in it.
            if not any(each.path.rpartition(".")[2] == each.type for each in lineage):
                depth = sum(each.type == visit.type for each in lineage)
                families[visit.type, depth].append(visit)
    return [family for family in families.values() if len(family) > 1]


def _plan(scene: Scene, blocks: list[tuple[ModuleCall, range]]) -> _Plan | None:
    rewrites, work = [], 0
    for visit, span in blocks:
        nodes = scene.nodes_of(span)
        if not nodes:
            continue
        rewrite = recomputing(scene, _NOTHING_YET, nodes[0], nodes, span)
        if rewrite is None or any(scene.graph.calls[call].op in _REGIONS for call in span):
            return None
        if _ran_with_other_parameters(scene, span):
            return None
        # The user's line is the one that calls the block.
        anchor = Node(nodes[0].id, "", (), (), {}, (), visit.path, visit.source)
        given = [scene.graph.storages[storage] for storage in visit.inputs]
        rewrites.append(rewrite._replace(node=anchor, keeps=[*rewrite.keeps, *given], involves=()))
        work += sum(map(_multiplications, nodes))
    if not work:
        return None  # Pointwise ops alone, which `recompute` covers.
    ledger = Ledger(scene)
    gain = ledger.gain(rewrites) - max(ledger.gain([rewrite]) for rewrite in rewrites)
    if gain < _LEAST_GAIN * activation_bytes(scene.graph):
        return None
    return _Plan(rewrites, gain, work / sum(map(_multiplications, scene.nodes)), blocks)


def _wrapping(scene: Scene, plan: _Plan) -> Iterator[Rewrite]:
    names = list(dict.fromkeys(rewrite.node.module for rewrite in plan.rewrites))
    listing = "[\n" + "".join(f"        {name!r},\n" for name in names) + "    ]"
    notes, code, runner, extra = [], _BLOCKS, "checkpoint", ""
    if any(_updates_statistics(scene, span) for _, span in plan.blocks):
        notes += ["A plain checkpoint would update the running statistics twice. This does not."]
        code = f"from contextlib import contextmanager, nullcontext{code}{_KEEPING_STATISTICS}"
        extra = ", context_fn=partial(contexts, block)"
    # Blocks of one type that take ever more tensors get them in a list that grows.
    if len({len(visit.inputs) for visit, _ in plan.blocks}) > 2:
        notes += ["Their list of inputs grows, so each keeps a copy of the list."]
        code, runner = code + _COPYING_LISTS, "checkpoint_with_copies"
    code = code.format(paths=listing, runner=runner, extra=extra)
    if any(_fills_a_cache(scene, span) for _, span in plan.blocks):
        notes += ["Turn their cache off first (use_cache=False): it must not be filled twice."]
    advice = _advice(scene, plan, _name(names), code, *notes)
    for rewrite in plan.rewrites:
        # With a note, a plain checkpoint around these paths would be wrong.
        yield rewrite._replace(advice=advice, wraps=None if notes else rewrite.node.module)


def _name(names: list[str]) -> str:
    folded = paths(names)
    patterns = (re.sub(r"\d+", "*", name) for name in names)
    return listed(folded if len(folded) < 3 else patterns, most=3)


def _advice(scene: Scene, plan: _Plan, what: str, code: str, *notes: str) -> Advice:
    why = (
        f"Each of these {len(plan.rewrites)} blocks then keeps only its inputs, and backward"
        f" rebuilds one at a time. About {plan.share:.0%} of the forward arithmetic runs twice."
    )
    gradients = sum(p.nbytes for p in scene.graph.parameters if p.reached)
    if gradients > activation_bytes(scene.graph):
        why += f" The peak cannot fall below the gradients' {format_bytes(gradients)}."
    worth = COSTLY / max(plan.share, 1 / 4)
    return Advice(
        "checkpoint", f"Checkpoint {what}", " ".join([why, *notes]), code, "identical", worth
    )


def _ran_with_other_parameters(scene: Scene, span: range) -> bool:
    """Swapped by `functional_call`, or frozen for the call. A second run would see neither."""
    calls = [scene.graph.calls[call] for call in span]
    used = {storage for call in calls for storage in call.inputs}
    visits = {call.module_call for call in calls if call.module_call is not None}
    return any(
        parameter.storage not in used or parameter.trainable != parameter.reached
        for visit in visits
        for parameter in scene.own_parameters.get(scene.graph.module_calls[visit].path, ())
    )


def _updates_statistics(scene: Scene, span: range) -> bool:
    calls = (scene.graph.calls[call] for call in span)
    return any(
        call.op in _NORMS_WITH_STATISTICS
        and (call.options.get("training", True) and call.options.get("use_input_stats", True))
        and any(scene.graph.storages[storage].kind == "buffer" for storage in call.inputs)
        for call in calls
    )


def _fills_a_cache(scene: Scene, span: range) -> bool:
    """A growing cache starts by appending to an empty tensor."""
    calls = (scene.graph.calls[call] for call in span)
    return any(
        call.op == "cat" and call.inputs and not scene.graph.storages[call.inputs[0]].nbytes
        for call in calls
    )


def _multiplications(node: Node) -> int:
    """Roughly, from the operand that the node keeps. Pointwise ops count for nothing."""
    if not node.saved:
        return 0
    if node.name in facts.CONVOLUTIONS and (weight := slot(node, "weight")):
        return numel(node) * prod((weight.shape or ())[1:])
    if node.name.startswith("ScaledDotProduct") and (key := slot(node, "key")):
        return 2 * numel(node) * (key.shape or (0, 0))[-2]
    if node.name.lower().endswith("mmbackward0"):
        for saved in node.saved:
            if saved.shape and len(saved.shape) > 1:
                return numel(node) * saved.shape[-2 if saved.name.endswith("2") else -1]
    return 0
