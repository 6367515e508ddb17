"""A graph with the indexes that rules ask their questions of. Each is built once, on first use."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import accumulate
from math import prod
from operator import attrgetter

from inspector.advice import facts
from inspector.graph.model import Call, Graph, Node, Parameter, SavedTensor, Shape, Storage
from inspector.graph.totals import counted

LEAF = "AccumulateGrad"

Hold = tuple[int, SavedTensor]
"""A node's id, and one of its slots."""

# Named like in-place ops, but they leave the values alone.
_NOT_WRITES = frozenset(
    "data detach_ grad requires_grad requires_grad_ share_memory_ squeeze_ unsqueeze_".split()
)
_OUTSIDE_AUTOGRAD = ("variable", "ctx.", "checkpoint[", "hook[")


class Scene:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        self.by_name: dict[str, list[Node]] = defaultdict(list)
        self.by_call: dict[int, list[Node]] = defaultdict(list)
        self.holds: Counter[int] = Counter()
        """How many slots keep each storage that a rewrite could free."""
        for node in graph.nodes:
            self.by_name[node.name].append(node)
            if node.call is not None:
                self.by_call[node.call].append(node)
            for saved in node.saved:
                storage = saved.storage
                if storage and storage.kind == "activation" and not storage.offloaded:
                    self.holds[storage.id] += 1

    def named(self, names: Iterable[str]) -> list[Node]:
        """The nodes of these types, in forward order."""
        found = [node for name in names for node in self.by_name.get(name, ())]
        return sorted(found, key=attrgetter("id"))

    def call(self, node: Node) -> Call | None:
        return None if node.call is None else self.graph.calls[node.call]

    def op(self, node: Node) -> str:
        """The op as the user called it, or as the node's name tells it: "layer_norm"."""
        if node.call is None:
            return _op_in(node.name)
        return self.graph.calls[node.call].op.rstrip("_")

    def step(self, node: Node) -> list[Node]:
        """The nodes that one call made. A rewrite cannot part them."""
        return [node] if node.call is None else self.by_call[node.call]

    def parents(self, node: Node) -> list[Node]:
        return [self.nodes[edge] for edge in node.inputs if edge is not None]

    def users(self, node: Node) -> list[Node]:
        return self._users.get(node.id, [])

    def sole_user(self, node: Node) -> Node | None:
        """The one node that computes with this result, looking through views."""
        while len(users := self.users(node)) == 1:
            node = users[0]
            if node.name not in facts.VIEW_NODES:
                return node
        return None

    def origin(self, node_id: int) -> Node:
        """The node that computed the memory which this node's result views."""
        return self.nodes[self._origins[node_id]]

    def result(self, node: Node) -> Storage:
        """The storage of a node's result. One that the capture never saw gets a negative id."""
        node = self.origin(node.id)
        if node.name == LEAF and node.saved and node.saved[0].storage:
            return node.saved[0].storage
        call = self.call(node)
        if call and len(call.outputs) == 1 and self.origin(self.step(node)[-1].id) is node:
            return self.graph.storages[call.outputs[0]]
        return self._kept_results.get(node.id) or Storage(
            -1 - node.id, result_bytes(node), "", "activation", shape_of(node), dtype_of(node)
        )

    @cached_property
    def releasable(self) -> dict[int, list[Hold]]:
        """By storage that a rewrite could free: the slots that it could empty."""
        found: dict[int, list[Hold]] = defaultdict(list)
        for node in self.nodes:
            for saved in node.saved and held(node):
                if saved.storage and saved.storage.id in self.holds:
                    found[saved.storage.id].append((node.id, saved))
        return found

    @cached_property
    def last_writes(self) -> dict[int, Call]:
        """By storage: the last call that changed it in place."""
        return {
            storage: call
            for call in self.graph.calls
            if call.inplace and call.op not in _NOT_WRITES
            for storage in call.outputs
            # Batch norm counts its calls, which no gradient depends on.
            if not (self.graph.storages[storage].name or "").endswith("num_batches_tracked")
        }

    @cached_property
    def spans(self) -> dict[int, range]:
        """By module call: the ids of the calls made inside it, at any depth."""
        first: dict[int | None, int] = {}
        last: dict[int | None, int] = {}
        for call in self.graph.calls:
            first.setdefault(call.module_call, call.id)
            last[call.module_call] = call.id
        for visit in reversed(self.graph.module_calls):
            if visit.id in first:
                start, end = first[visit.id], last[visit.id]
                first[visit.parent] = min(start, first.get(visit.parent, start))
                last[visit.parent] = max(end, last.get(visit.parent, end))
        return {key: range(first[key], last[key] + 1) for key in first if key is not None}

    @cached_property
    def own_parameters(self) -> dict[str, list[Parameter]]:
        """By module path, without those of its children."""
        found = defaultdict(list)
        for parameter in self.graph.parameters:
            found[parameter.name.rpartition(".")[0]].append(parameter)
        return found

    def nodes_of(self, calls: Iterable[int]) -> list[Node]:
        return [node for call in calls for node in self.by_call.get(call, ())]

    def charged_after(self, node_id: int) -> int:
        """The bytes that backward has freed when it reaches this node."""
        return self._charged_up_to[-1] - self._charged_up_to[node_id]

    @cached_property
    def _charged_up_to(self) -> list[int]:
        charged = [0] * len(self.nodes)
        for storage in counted(self.graph):
            charged[storage.holders[0]] += storage.nbytes
        return list(accumulate(charged))

    @cached_property
    def _users(self) -> dict[int, list[Node]]:
        users: dict[int, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for edge in set(node.inputs):
                if edge is not None:
                    users[edge].append(node)
        return users

    @cached_property
    def _origins(self) -> list[int]:
        origins = list(range(len(self.nodes)))
        for node in self.named(facts.VIEW_NODES):
            if node.inputs and (edge := node.inputs[0]) is not None:
                origins[node.id] = origins[edge]
        return origins

    @cached_property
    def _kept_results(self) -> dict[int, Storage]:
        results = {}
        for node in self.nodes:
            for saved in node.saved:
                if saved.storage and saved.producer is not None:
                    maker = self.origin(saved.producer)
                    # A node is also the producer of its side results: indices, means.
                    is_whole = saved.storage.nbytes >= result_bytes(maker)
                    if is_whole and saved.dtype == dtype_of(maker):
                        results[maker.id] = saved.storage
        return results


def held(node: Node) -> Iterator[SavedTensor]:
    """The slots that a rewrite can empty. Those under a hook or checkpoint are seen to."""
    for saved in node.saved:
        if saved.state == "held" and saved.storage and not saved.name.startswith(_OUTSIDE_AUTOGRAD):
            yield saved


def slot(node: Node, name: str) -> SavedTensor | None:
    return next((saved for saved in held(node) if saved.name == name), None)


def unread_slots(node: Node) -> tuple[str, ...]:
    has_edges = tuple(edge is not None for edge in node.inputs)
    return facts.unread_slots(node.name, has_edges, node.values.get("training"))


def shape_of(node: Node) -> Shape:
    return node.outputs[0].shape if node.outputs else ()


def dtype_of(node: Node) -> str:
    return node.outputs[0].dtype if node.outputs else ""


def numel(thing: Node | SavedTensor | Storage) -> int:
    return abs(prod(shape_of(thing) if isinstance(thing, Node) else thing.shape or ()))


def result_bytes(node: Node) -> int:
    return numel(node) * itemsize(dtype_of(node))


@cache
def itemsize(dtype: str | None) -> int:
    bits = re.search(r"\d+", dtype or "")
    return max(int(bits[0]) // 8, 1) if bits else 1


def device_type(saved: SavedTensor) -> str:
    return (saved.device or "").partition(":")[0]


@cache
def _op_in(node_name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node_name.rpartition("Backward")[0] or node_name)
    op = words.lower().removeprefix("native_")
    return "to" if op == "to_copy" else op
