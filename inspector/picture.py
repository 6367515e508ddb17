"""`make_dot`: the boxes and arrows that torchviz draws, with bytes and colour added.

It reads the graph as `inspect` does, so it reruns no checkpoint and never recurses.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import graphviz
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import targets
from inspector.capture.assemble import assemble
from inspector.capture.internals import unobserved
from inspector.capture.notes import Notes
from inspector.capture.walk import Walk, nodes_of
from inspector.errors import TargetError
from inspector.graph import totals
from inspector.graph.model import Graph, Node, SavedTensor, Shape
from inspector.graph.sizes import format_bytes
from inspector.render import dot, summary

MAX_DEPTH = 1_000
MAX_NODES = 10_000
"""Past either, no one could read a box for each node, and the picture is folded."""

_STYLE = {
    "style": "filled",
    "shape": "box",
    "fontsize": "10",
    "height": "0.2",
    "fontname": "monospace",
}


def make_dot(
    var: Any,
    params: Mapping[str, Tensor] | None = None,
    show_attrs: bool = False,
    show_saved: bool = False,
    max_attr_chars: int = 50,
) -> graphviz.Digraph:
    """Draw the graph behind a tensor, or any nest of them. The arguments are torchviz's.

    `params` names leaves, as `dict(model.named_parameters())` does. `show_attrs` lists each node's
    saved values, cut to `max_attr_chars`. `show_saved` draws the tensors that built-in nodes save;
    those of custom Functions are always drawn.
    """
    names = _names(params)
    with unobserved():
        outputs = targets.tensors_of(var)
        if not outputs:
            raise targets.no_graph(var, [], was_run=False)
        notes = Notes()
        walk = Walk(nodes_of([*outputs, *_bases(outputs)]), notes)
        graph = assemble(walk, notes, None, None)
        if len(graph.nodes) > MAX_NODES or _depth(graph) > MAX_DEPTH:
            return dot.folded(graph)
        sketch = _Sketch(graph, walk.nodes, names)
        for node in graph.nodes:
            sketch.add_node(node, _attributes(node, max_attr_chars) if show_attrs else [])
            if show_saved or isinstance(walk.nodes[node.id], BackwardCFunction):
                sketch.add_saved(node)
        sketch.add_outputs(outputs)
        return sketch.finish()


class _Sketch:
    """As in torchviz, a box's name is the `id` of the object that it stands for."""

    def __init__(self, graph: Graph, live: list[Any], names: dict[int, str]) -> None:
        self._graph, self._live, self._names = graph, live, names
        self._bytes = totals.bytes_by(graph, lambda node: node.id)
        self._largest = max(self._bytes.values(), default=0)
        self._digraph = graphviz.Digraph(node_attr=_STYLE)
        self._boxes = {
            node.saved[0].storage.id: _box(live[node.id].variable)
            for node in graph.nodes
            if _is_leaf(node) and node.saved[0].storage
        }
        """By storage, so that all the views of one allocation meet in one box."""

    def add_node(self, node: Node, attributes: list[str]) -> None:
        live, nbytes = self._live[node.id], self._bytes.get(node.id, 0)
        lines = [type(live).__name__, *attributes, *([format_bytes(nbytes)] if nbytes else [])]
        self._digraph.node(
            _box(live), dot.label(lines), fillcolor=dot.colour(nbytes, self._largest)
        )
        for producer in node.inputs:
            if producer is not None:
                self._digraph.edge(_box(self._live[producer]), _box(live))
        if _is_leaf(node):
            self._add_tensor(live.variable, "lightblue")
            self._digraph.edge(_box(live.variable), _box(live))

    def add_saved(self, node: Node) -> None:
        live = self._live[node.id]
        is_custom = isinstance(live, BackwardCFunction)
        for saved in () if _is_leaf(node) else node.saved:
            if saved.storage is not None:
                box = self._storage_box(saved)
            elif saved.state != "empty" or is_custom:
                box = f"slot {node.id} {len(self._digraph.body)}"
                self._digraph.node(box, dot.label([saved.name, saved.state]), style="dashed")
            else:
                continue
            ends = (box, _box(live)) if is_custom else (_box(live), box)
            self._digraph.edge(*ends, dir="none")

    def add_outputs(self, outputs: list[Tensor]) -> None:
        colours = {id(base): (base, "darkolivegreen3") for base in _bases(outputs)}
        colours |= {id(output): (output, "darkolivegreen1") for output in outputs}
        for tensor, colour in colours.values():
            self._add_tensor(tensor, colour)
            if tensor.grad_fn is not None:
                self._digraph.edge(_box(tensor.grad_fn), _box(tensor))
            if tensor._base is not None:
                self._digraph.edge(_box(tensor._base), _box(tensor), style="dotted")

    def finish(self) -> graphviz.Digraph:
        inches = max(12, 0.15 * len(self._digraph.body))
        self._digraph.graph_attr.update(
            size=f"{inches:g},{inches:g}",
            label=dot.label([summary.total(self._graph)]),
            labelloc="t",
            fontname="monospace",
            fontsize="10",
        )
        return self._digraph

    def _add_tensor(self, tensor: Tensor, colour: str) -> None:
        shape = "(nested)" if tensor.is_nested else _shape(tuple(tensor.shape))
        label = dot.label([self._names.get(id(tensor), ""), f" {shape}"])
        self._digraph.node(_box(tensor), label, fillcolor=colour)

    def _storage_box(self, saved: SavedTensor) -> str:
        storage = saved.storage
        assert storage
        if storage.id not in self._boxes:
            self._boxes[storage.id] = box = f"storage {storage.id}"
            lines = [saved.name, f" {_shape(saved.shape or ())}", format_bytes(storage.nbytes)]
            self._digraph.node(box, dot.label(lines), fillcolor="orange")
        return self._boxes[storage.id]


def _names(params: Mapping[str, Tensor] | None) -> dict[int, str]:
    if params is None:
        return {}
    if not isinstance(params, Mapping) or not all(isinstance(p, Tensor) for p in params.values()):
        raise TargetError(
            "params must map names to tensors: pass dict(model.named_parameters()), or None."
        )
    return {id(tensor): str(name) for name, tensor in params.items()}


def _bases(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    return (tensor._base for tensor in tensors if tensor._base is not None)


def _depth(graph: Graph) -> int:
    depths: dict[int | None, int] = {}
    for node in graph.nodes:
        depths[node.id] = 1 + max((depths.get(edge, 0) for edge in node.inputs), default=0)
    return max(depths.values(), default=0)


def _attributes(node: Node, longest: int) -> list[str]:
    """A rule, then the node's values and slots in two columns."""
    values = {name: str(value) for name, value in node.values.items()}
    for saved in () if _is_leaf(node) else node.saved:
        name, is_list, _ = saved.name.partition("[")
        held = "[saved tensors]" if is_list else "[saved tensor]"
        values[name] = {"held": held, "empty": "None"}.get(saved.state, f"[{saved.state}]")
    if not values:
        return []
    left = max(map(len, values))
    right = min(max(map(len, values.values())), max(longest, 3))
    cut = {name: v if len(v) <= right else f"{v[: right - 3]}..." for name, v in values.items()}
    rule = "-" * max(left + 2 + right, len(node.name))
    return [rule, *(f"{name:<{left}}: {cut[name]:>{right}}" for name in sorted(cut))]


def _is_leaf(node: Node) -> bool:
    return node.name == "AccumulateGrad"


def _box(thing: object) -> str:
    return str(id(thing))


def _shape(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))})"
