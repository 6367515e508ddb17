"""`make_dot`: torchviz's own picture, with bytes, colour and saved tensors added.

torchviz unpacks what a node saves, which reruns checkpoints and raises on a slot that is None,
freed or overwritten. So it walks stand-ins, which have the real nodes' edges and no tensors.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import graphviz
import torchviz.dot
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture import targets
from inspector.capture.assemble import assemble
from inspector.capture.internals import unobserved
from inspector.capture.notes import Notes
from inspector.capture.walk import Walk, nodes_of
from inspector.errors import TargetError
from inspector.graph import totals
from inspector.graph.model import Graph, Node, SavedTensor, Storage
from inspector.graph.sizes import format_bytes
from inspector.render import dot

MAX_NODES = 10_000
"""Past this, Graphviz takes minutes and no one could read the result."""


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
    those of custom Functions are always drawn. A graph too large or deep for torchviz is folded.
    """
    names = _escaped(params)
    with unobserved():
        outputs = targets.tensors_of(var)
        if not outputs:
            raise targets.no_graph(var, [], was_run=False)
        bases = [output._base for output in outputs if output._base is not None]
        notes = Notes()
        walk = Walk(nodes_of([*outputs, *bases]), notes)
        graph = assemble(walk, notes, None, None)
        if len(graph.nodes) > MAX_NODES:
            return dot.folded(graph)
        scene = _Scene(graph, walk.nodes)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "distutils", DeprecationWarning)
                stand_ins = tuple(map(scene.output, outputs))
                digraph = torchviz.make_dot(stand_ins, names, show_attrs, False, max_attr_chars)
        except RuntimeError:  # Too deep for its recursion, or a nested tensor that has no size.
            return dot.folded(graph)
    label_of = partial(
        torchviz.dot.get_fn_name, show_attrs=show_attrs, max_attr_chars=max_attr_chars
    )
    scene.annotate(digraph, label_of, show_saved)
    return digraph


class _Output:
    """What torchviz reads of a result."""

    def __init__(self, tensor: Tensor, grad_fn: object, base: object) -> None:
        self.size, self._is_view = tensor.size, tensor._is_view
        self.grad_fn, self._base = grad_fn, base


class _Scene:
    """The stand-ins of one graph. torchviz names each box by the `id` of what it stands for."""

    def __init__(self, graph: Graph, live: list[Any]) -> None:
        self._graph, self._live = graph, live
        kinds = {kind: type(dot.label([kind.__name__]), (), {}) for kind in set(map(type, live))}
        self._stand_ins = {function: kinds[type(function)]() for function in live}
        self._outputs: dict[Tensor, _Output] = {}
        self._leaves: dict[object, str] = {}
        self._storages: set[int] = set()
        for node, function in zip(graph.nodes, live, strict=True):
            stand_in = self._stand_ins[function]
            edges = function.next_functions
            stand_in.next_functions = [(self._stand_ins.get(to), slot) for to, slot in edges]
            if node.name == "AccumulateGrad":
                stand_in.variable = function.variable
                self._leaves[_view(node.saved[0])] = str(id(function.variable))
            else:
                vars(stand_in).update(_attributes(node))

    def output(self, tensor: Tensor) -> object:
        if tensor.grad_fn is None and tensor._base is None:
            return tensor
        if tensor not in self._outputs:
            base = None if tensor._base is None else self.output(tensor._base)
            self._outputs[tensor] = _Output(tensor, self._stand_ins.get(tensor.grad_fn), base)
        return self._outputs[tensor]

    def annotate(
        self, digraph: graphviz.Digraph, label_of: Callable[[object], str], show_saved: bool
    ) -> None:
        charged = totals.bytes_by(self._graph, lambda node: node.id)
        largest = max(charged.values(), default=0)
        rows = {row.split()[0]: index for index, row in enumerate(digraph.body) if "[label=" in row}
        # torchviz leaves out what only a saved tensor's own history leads to.
        self._leaves = {view: box for view, box in self._leaves.items() if box in rows}
        for node, function in zip(self._graph.nodes, self._live, strict=True):
            box = str(id(self._stand_ins[function]))
            if box not in rows or node.name == "AccumulateGrad":
                continue
            if nbytes := charged.get(node.id):
                label = label_of(self._stand_ins[function])
                digraph.node(
                    box, f"{label}\n{format_bytes(nbytes)}", fillcolor=dot.colour(nbytes, largest)
                )
                digraph.body[rows[box]] = digraph.body.pop()  # In place of torchviz's own row.
            is_custom = isinstance(function, BackwardCFunction)
            if is_custom or show_saved:
                self._add_saved(digraph, node, box, is_custom)
        torchviz.dot.resize_graph(digraph)
        caption = dot.caption(self._graph)
        digraph.graph_attr.update(label=caption, labelloc="t", fontname="monospace", fontsize="10")

    def _add_saved(self, digraph: graphviz.Digraph, node: Node, box: str, is_custom: bool) -> None:
        for index, saved in enumerate(node.saved):
            if saved.storage is not None:
                leaf = self._leaves.get(_view(saved))
                slot = leaf or self._storage(digraph, saved, saved.storage)
            elif saved.state != "empty" or is_custom:
                slot = f"slot_{node.id}_{index}"
                digraph.node(slot, dot.label([saved.name, saved.state]), style="dashed")
            else:
                continue
            digraph.edge(*((slot, box) if is_custom else (box, slot)), dir="none")

    def _storage(self, digraph: graphviz.Digraph, saved: SavedTensor, storage: Storage) -> str:
        """All the views of one allocation meet in one box, which shows its whole size."""
        box = f"storage_{storage.id}"
        if storage.id not in self._storages:
            self._storages.add(storage.id)
            shape = f" ({', '.join(map(str, saved.shape or ()))})"
            cost = format_bytes(storage.nbytes) if totals.is_cost(storage) else storage.kind
            digraph.node(box, dot.label([saved.name, shape, cost]), fillcolor="orange")
        return box


def _escaped(params: Mapping[str, Tensor] | None) -> dict[str, Tensor]:
    if params is None:
        return {}
    if not isinstance(params, Mapping) or not all(isinstance(p, Tensor) for p in params.values()):
        raise TargetError(
            "params must map names to tensors: pass dict(model.named_parameters()), or None."
        )
    return {dot.label([str(name)]): tensor for name, tensor in params.items()}


def _attributes(node: Node) -> Iterator[tuple[str, str]]:
    """What `show_attrs` lists: torchviz looks for its prefix, and prints what it finds there."""
    texts = {name: str(value) for name, value in node.values.items()}
    for saved in node.saved:
        name, is_list, _ = saved.name.partition("[")
        held = "[saved tensors]" if is_list else "[saved tensor]"
        texts[name] = {"held": held, "empty": "None"}.get(saved.state, f"[{saved.state}]")
    for name, text in texts.items():
        yield torchviz.dot.SAVED_PREFIX + dot.label([name]), dot.label([text])


def _view(saved: SavedTensor) -> object:
    return saved.storage and saved.storage.id, saved.shape, saved.strides
