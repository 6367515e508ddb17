"""Each counted storage as one row: what it is, and the place that answers for it."""

from inspector.graph import totals
from inspector.graph.model import Graph, Node, Record, Shape, Source

COMPILED = "CompiledFunctionBackward"


class Tensor(Record, frozen=True):
    shape: Shape
    dtype: str
    nbytes: int
    """Of its whole storage."""


class Kept(Record, frozen=True):
    module: str
    source: Source | None
    op: str
    name: str
    """The slot that holds it."""
    tensor: Tensor
    node: int
    """The node that is charged."""


def kept(graph: Graph, by_maker: bool = False) -> list[Kept]:
    """Rows that add up to `activation_bytes`, in the order of forward.

    A row has the place of the node charged or, with `by_maker`, of the op that made the storage.
    A compiled region is a single node, so its rows always have the place of their maker.
    """
    rows = []
    uncharged = {storage.id for storage in totals.counted(graph)}
    for node in graph.nodes:
        for saved in node.saved:
            storage = saved.storage
            if storage is None or storage.id not in uncharged:
                continue
            uncharged.remove(storage.id)
            if storage.op and (by_maker or node.name == COMPILED):
                place = storage.module, storage.source, storage.op
            else:
                place = node.module, node.source, op_of(graph, node)
            tensor = Tensor(storage.shape, storage.dtype, storage.nbytes)
            rows.append(Kept(*place, saved.name, tensor, node.id))
    return rows


def op_of(graph: Graph, node: Node) -> str:
    """The op as the user called it, which stays the same when torch picks another backend."""
    return node.name if node.call is None else graph.calls[node.call].op
