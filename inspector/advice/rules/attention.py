"""Attention that keeps its T×T matrix: by hand, for `need_weights`, or after a fallback."""

import math
from collections.abc import Iterator
from functools import cache

from inspector.advice.attention_pattern import (
    MULTI_HEAD,
    SDPA,
    Attention,
    attentions,
    fusing,
    hides_appended_key,
    obstacles,
)
from inspector.advice.regions import recompute_code, recomputing
from inspector.advice.rules.attention_form import differences, fill
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Scene, shape_of
from inspector.advice.wording import listed
from inspector.graph.model import Storage

_KEEPS = "keeps its T×T matrix for every head, which grows with the square of the length"
_SLOW = 0.4
"""Between a cheap chain and a whole block: the scores are computed twice."""

_EMPTY_ROWS = """Each query must see some key. Where a float mask hides all with a finite number,
    such as -1e9, a fused kernel gets that row's gradients wrong: keep it out of the loss."""
_FUSED = '''
import torch.nn.functional as F


def attention(q, k, v, mask=None, {scale}**options):
    """softmax(q @ k.mT * scale + mask) @ v, with the 4-D inputs that the fused kernels need.

    A bool mask is True where attention is allowed. Options: is_causal, dropout_p.
    {note}
    """{prelude}
    missing = 4 - q.dim()
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    q, k, v, mask = (x if x is None else x[(None,) * (4 - x.dim())] for x in (q, k, v, mask))
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, **options)[(0,) * missing]
'''
_YOUR_SCALE = "`scale` is what your code multiplies the scores by: 1 if it scales q, or nothing."
_FOUR_DIMENSIONS = _FUSED.format(scale="scale=None, ", note=_EMPTY_ROWS, prelude="")
_BY_HAND = _FUSED.format(scale="*, scale, ", note=f"{_YOUR_SCALE}\n    {_EMPTY_ROWS}", prelude="")
_FINITE_FILL = (
    _FUSED.replace("mask=None", "mask")
    .replace("is_causal, ", "")
    .format(
        scale="*, scale, ",
        note=f"{_YOUR_SCALE}\n    Pass the bool mask, not the number that your code fills in.",
        prelude="""
    # With a finite fill, a query that may see no key attends to all alike. So does a zero query.
    sees = mask.any(-1, keepdim=True)
    q, mask = q * sees, mask | ~sees""",
    )
)
_NO_WEIGHTS = f'''
def attend(attention, query, key, value, **options):
    """Use in place of attention(query, key, value)[0].

    {_EMPTY_ROWS}
    """
    return attention(query, key, value, need_weights=False, **options)[0]
'''
_NO_DROPOUT = {
    SDPA: '''
import torch.nn.functional as F


def attention(*tensors, **options):
    """Use in place of F.scaled_dot_product_attention, or set the model's attention dropout to 0."""
    return F.scaled_dot_product_attention(*tensors, **{**options, "dropout_p": 0.0})
''',
    MULTI_HEAD: """
from torch import nn


def stop_attention_dropout(model):
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0.0
""",
}


def attention(scene: Scene) -> Iterator[Rewrite]:
    for found in attentions(scene):
        has_fallen_back = found.softmax.name == "SafeSoftmaxBackward0"
        if has_fallen_back and scene.graph.origin == "estimate" and found.device != "cpu":
            continue  # Fake tensors take the math path where a real device would not.
        reasons = obstacles(scene, found)
        if has_fallen_back:
            yield from _after_fallback(scene, found, reasons)
        else:
            yield from _unfused(scene, found, reasons)


def _after_fallback(scene: Scene, found: Attention, reasons: list[str]) -> Iterator[Rewrite]:
    is_flat = len(shape_of(found.softmax)) < 4
    is_dropping = found.has_dropout and found.device == "cpu"
    causes = (
        reasons + ["its inputs are not 4-D"] * is_flat + ["its dropout is not zero"] * is_dropping
    )
    cause = listed(causes) or "no fused kernel takes these strides, sizes or mask"
    why = (
        f"{SDPA} fell back to its math path on {found.device}, because {cause}. That path {_KEEPS}."
    )
    if is_flat and len(causes) == 1 and not found.has_dropout:
        advice = Advice("attention", "Give attention 4-D inputs", why, _FOUR_DIMENSIONS, "rounding")
        yield fusing(scene, advice._replace(slim_rule="attention", only_on=found.device), found)
        return
    yield from _recomputing(scene, found, why, found.device)
    if is_dropping and len(causes) == 1:
        code = _NO_DROPOUT.get(scene.op(found.softmax), _NO_DROPOUT[SDPA])
        why += " Without dropout the fused kernel runs, but the model trains differently."
        title = "Turn attention dropout off"
        advice = Advice("attention", title, why, code, "changes-training", only_on="cpu")
        yield fusing(scene, advice, found)


def _unfused(scene: Scene, found: Attention, reasons: list[str]) -> Iterator[Rewrite]:
    is_finite = math.isfinite(fill(scene, found))
    if scene.op(found.softmax) == MULTI_HEAD:
        title, code = "Pass need_weights=False", _NO_WEIGHTS
        why = f"With need_weights=True, the default, MultiheadAttention {_KEEPS}."
        if hides_appended_key(scene, found):
            reasons = [*reasons, "is_causal would hide the key that it appends"]
    else:
        title, code = f"Use {SDPA}", _FINITE_FILL if is_finite else _BY_HAND
        reasons = reasons + differences(scene, found)
        why = f"This hand-written attention {_KEEPS}."
    fused = Advice("attention", title, f"{why} A fused kernel never stores it.", code, "rounding")
    if not reasons and not found.has_dropout:
        yield fusing(scene, fused._replace(slim_rule="attention"), found, is_finite)
    elif reasons:
        yield from _recomputing(scene, found, f"{why} It cannot be fused: {listed(reasons)}.", None)
    elif found.device == "cpu":
        why += " On CPU no fused kernel has dropout."
        yield from _recomputing(scene, found, why, None)
    else:
        yield from _recomputing(scene, found, why, None)
        why = f"{fused.why} It draws another dropout mask, with the same distribution."
        advice = fused._replace(why=why, effect="changes-training", only_on=found.device)
        yield fusing(scene, advice, found, is_finite)


def _recomputing(scene: Scene, found: Attention, why: str, only_on: str | None) -> list[Rewrite]:
    nodes = {member.id: member for node in found.nodes for member in scene.step(node)}
    region = [nodes[node] for node in sorted(nodes)]
    rewrite = recomputing(scene, _recompute_advice(why, only_on), found.softmax, region)
    if rewrite and scene.op(found.softmax) == MULTI_HEAD:
        rewrite = rewrite._replace(keeps=[_as_given(scene, found, s) for s in rewrite.keeps])
    return [rewrite] if rewrite else []


def _as_given(scene: Scene, found: Attention, storage: Storage) -> Storage:
    """The module turns a bool mask into floats, and a checkpoint around it keeps only the bools."""
    call = scene.call(found.softmax)
    if call and storage.op == "zeros_like" and storage.call is not None:
        maker = scene.graph.calls[storage.call]
        if maker.source == call.source and maker.module_call == call.module_call:
            return scene.graph.storages[maker.inputs[0]]
    return storage


@cache
def _recompute_advice(why: str, only_on: str | None) -> Advice:
    return Advice(
        "attention",
        "Recompute attention in backward",
        f"{why} A checkpoint around it keeps only its inputs, and gives the same result.",
        recompute_code("y = recompute(lambda q, k, v: attention(q, k, v, ...), q, k, v)"),
        "identical",
        _SLOW,
        slim_rule="attention",
        rebuilds=True,
        only_on=only_on,
    )
