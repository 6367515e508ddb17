"""A hand-written activation or layer norm, for which torch has one op that keeps only its input.

RMS norm is not among them: on CPU `F.rms_norm` keeps as much as the hand-written form, or more.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from statistics import fmean, pvariance

from inspector.advice.arithmetic import Operation, Row, evaluate, exp, operation
from inspector.advice.savings import Advice, Rewrite, holds_of
from inspector.advice.scene import LEAF, Scene, dtype_of, itemsize, numel, shape_of
from inspector.graph.model import Node

_LONGEST = 14
# The second row varies so little that a norm's epsilon decides its result. The third finds clamps.
_ROWS = (
    [-4.0, -2.5, -1.0, -0.3, 0.2, 0.9, 2.0, 3.5],
    [0.001, -0.002, 0.0005, 0.003],
    [-1e6, -30.0, -7.0, 6.0, 12.0, 40.0, 1e6],
)
_ACTIVATIONS: dict[tuple[str, str], Callable[[float], float]] = {
    ("gelu", ""): lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    ("gelu", ', approximate="tanh"'): lambda x: (
        x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    ("silu", ""): lambda x: x / (1 + exp(-x)),
    ("mish", ""): lambda x: x * math.tanh(math.log1p(exp(x))),
    ("hardswish", ""): lambda x: x * min(max(x + 3, 0), 6) / 6,
}


def fused_op(scene: Scene) -> Iterator[Rewrite]:
    for end in scene.named(["MulBackward0", "DivBackward0"]):
        for source, nodes, program in _spellings(scene, end):
            advice = _recognise(program)
            if advice is None or not _is_closed(scene, nodes):
                continue
            kept, adds = scene.result(source), 0
            if _is_overwritten(scene, source, nodes):
                continue
            if "layer_norm" in advice.title:
                nodes += _scaling(scene, end)
                adds = 2 * numel(end) // shape_of(end)[-1] * itemsize(dtype_of(end))
            yield Rewrite(advice, end, holds_of(nodes), adds, [kept], nodes)
            break


def _spellings(scene: Scene, end: Node) -> Iterator[tuple[Node, list[Node], tuple[Operation, ...]]]:
    """Each way to read `end` as a function of a single earlier tensor."""
    frontier = {end.id}
    operands: dict[int, tuple[Node | float, ...]] = {}
    while len(operands) < _LONGEST:
        node = scene.nodes[max(frontier)]
        if (found := operation(scene, node)) is None:
            return
        operands[node.id] = found
        frontier = frontier - {node.id} | {o.id for o in found if isinstance(o, Node)}
        if len(frontier) == 1 and len(operands) > 1:
            order = [*frontier, *sorted(operands)]
            program = tuple(
                Operation(
                    scene.nodes[member].name,
                    tuple(
                        order.index(o.id) if isinstance(o, Node) else o for o in operands[member]
                    ),
                )
                for member in order[1:]
            )
            yield scene.nodes[order[0]], [scene.nodes[member] for member in order[1:]], program


def _is_closed(scene: Scene, nodes: list[Node]) -> bool:
    """Whether only the last result is used elsewhere."""
    inside = {node.id for node in nodes}
    return all(user.id in inside for node in nodes[:-1] for user in scene.users(node))


def _is_overwritten(scene: Scene, source: Node, nodes: list[Node]) -> bool:
    """Whether the input changes, or a step's result does out of autograd's sight."""
    write = scene.last_writes.get(scene.result(source).id)
    if write and write.id >= (nodes[0].call or 0):
        return True
    calls = {node.call for node in nodes}
    writes = (scene.last_writes.get(scene.result(node).id) for node in nodes[:-1])
    return any(write and write.id not in calls for write in writes)


def _scaling(scene: Scene, end: Node) -> list[Node]:
    """The product with a norm's weight, which the fused op takes in."""
    users = scene.users(end)
    if len(users) == 1 and users[0].name == "MulBackward0":
        weights = [parent for parent in scene.parents(users[0]) if parent.name == LEAF]
        if weights and shape_of(weights[0]) == shape_of(end)[-1:]:
            return users
    return []


@lru_cache(maxsize=256)
def _recognise(program: tuple[Operation, ...]) -> Advice | None:
    results = [evaluate(program, row) for row in _ROWS]

    def agrees(function: Callable[[Row], Row]) -> bool:
        return all(
            result and all(map(_is_close, result, function(row)))
            for result, row in zip(results, _ROWS, strict=True)
        )

    for (name, options), activation in _ACTIVATIONS.items():
        if agrees(partial(_each, activation)):
            return _advice(name, "x", f"x{options}")
    for name, operands in program:
        for eps in operands if name == "AddBackward0" else ():
            if isinstance(eps, float) and eps > 0 and agrees(partial(_normalised, eps)):
                arguments = f"x, x.shape[-1:], weight, bias, eps={eps!r}"
                return _advice("layer_norm", "x, weight=None, bias=None", arguments)
    return None


def _is_close(a: float, b: float) -> bool:
    """Loose enough for a constant written to five digits."""
    return math.isclose(a, b, rel_tol=2e-6, abs_tol=5e-6)


def _each(function: Callable[[float], float], row: Row) -> Row:
    return list(map(function, row))


def _normalised(eps: float, row: Row) -> Row:
    return [(x - fmean(row)) / math.sqrt(pvariance(row) + eps) for x in row]


@cache
def _advice(name: str, parameters: str, arguments: str) -> Advice:
    return Advice(
        "fused-op",
        f"Use F.{name} for the hand-written {name.replace('_', ' ')}",
        f"These ops spell out {name}, and each keeps a tensor of its own."
        " The fused op keeps only its input, and is faster.",
        f'''
import torch.nn.functional as F


def {name}({parameters}):
    """Use in place of the hand-written form."""
    return F.{name}({arguments})
''',
        "rounding",
        slim_rule=None if name == "layer_norm" else "recompute",
    )
