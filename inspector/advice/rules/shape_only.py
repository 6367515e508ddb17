"""Tensors that are saved whole, though backward reads only their shape."""

from collections.abc import Iterator
from functools import cache

from inspector.advice import facts
from inspector.advice.formulas import formula, shape_only_form
from inspector.advice.savings import Advice, Rewrite
from inspector.advice.scene import Hold, Scene, held, shape_of, unread_slots
from inspector.advice.wording import listed
from inspector.graph.findings import Effect
from inspector.graph.model import Node

_DEEPEST = 16

_GATHER = '''
import torch


def gather(x, dim, index):
    """Use in place of x.gather(dim, index). Advanced indexing keeps only the indices."""
    ranges = [torch.arange(size, device=x.device) for size in index.shape]
    grid = list(torch.meshgrid(ranges, indexing="ij"))
    grid[dim] = index
    return x[tuple(grid)]
'''
_EQUIVALENTS = {
    "MaskedSelectBackward0": '''
import torch


def masked_select(x, mask):
    """Use in place of x.masked_select(mask). Indexing keeps only the mask."""
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]
''',
    "ComplexBackward0": '''
import torch


def to_complex(real, imag):
    """Use in place of torch.complex(real, imag). It keeps nothing."""
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imag), dim=-1))
''',
}


def shape_only(scene: Scene) -> Iterator[Rewrite]:
    for node in scene.named(facts.SHAPE_ONLY):
        if not (releases := unread(node)) or not is_in_reach(scene, node):
            continue
        op = scene.op(node)
        if op == "gather" and not node.values.get("sparse_grad"):
            yield _by_indexing(node, releases)
        else:
            is_called = op in ("masked_select", "complex")
            code = _EQUIVALENTS[node.name] if is_called else keep_shape_code(node.name, op)
            yield Rewrite(_advice(node.name, op, code, "identical"), node, releases)


def unread(node: Node) -> list[Hold]:
    names = unread_slots(node)
    return [(node.id, saved) for saved in held(node) if saved.name in names]


def is_in_reach(scene: Scene, node: Node) -> bool:
    """Whether the wrapper finds this node, by following first operands from the call's result."""
    found = scene.step(node)[-1]
    for _ in range(_DEEPEST):
        if found.name == node.name or not found.inputs or (edge := found.inputs[0]) is None:
            break
        found = scene.nodes[edge]
    return found is node


@cache
def keep_shape_code(node_name: str, op: str) -> str:
    """Defines `shape_only_<op>`, which makes one type of node forget its unread slots."""
    slots, guard = facts.SHAPE_ONLY.get(node_name, ()), ""
    if fact := facts.FOR_WEIGHT.get(node_name):
        slots = (fact.slot,)
        guard = f" or node.next_functions[{fact.weight_edge}][0] is not None"
        guard += " or node._saved_training" * fact.only_in_eval
    return f'''
import torch


def shape_only_{op}(result):
    """Wrap the call: y = shape_only_{op}({op}(...))"""
    node = result.grad_fn
    while node is not None and node.name() != "{node_name}":
        node = node.next_functions[0][0] if node.next_functions else None
    if node is None{guard}:
        return result
    for saved in [{", ".join(f"node._raw_saved_{slot}" for slot in slots)}]:
        if saved.unpack_hook is None:
            saved.register_hooks(
                lambda x: (torch.empty_like(x, device="meta"), x.device),
                lambda kept: torch.zeros_like(kept[0], device=kept[1]),
            )
    return result
'''


def _by_indexing(node: Node, releases: list[Hold]) -> Rewrite:
    sizes, dim = list(shape_of(node)) or [1], node.values["dim"]
    assert isinstance(dim, int)
    # Gradients of an element that is picked twice may be added in another order.
    effect: Effect = "identical" if sizes.pop(dim) == 1 else "rounding"
    return Rewrite(_advice(node.name, "gather", _GATHER, effect), node, releases, 8 * sum(sizes))


@cache
def _advice(node_name: str, op: str, code: str, effect: Effect) -> Advice:
    slots, text = facts.SHAPE_ONLY[node_name], formula(node_name)
    return Advice(
        "shape-only",
        f"Keep only the shape of {op}'s input",
        f"{node_name} keeps all of {listed(f'`{slot}`' for slot in slots)},"
        " but backward reads only the shape.",
        code,
        effect,
        slim_rule="shape-only",
        formula=text,
        better_formula=text and shape_only_form(text, slots),
    )
