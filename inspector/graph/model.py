"""What a capture found: plain frozen records that hold no tensor, node, frame or model.

Each record's `id` is its index in the matching tuple of the `Graph`. Records point down by
reference (node, saved tensor, storage, source) and up or sideways by id, so there are no cycles.
"""

from __future__ import annotations

from typing import Literal

import msgspec

from inspector.graph.sizes import format_bytes

Kind = Literal["parameter", "buffer", "input", "activation", "unknown"]
State = Literal["held", "empty", "freed", "modified", "recomputed", "packed", "opaque"]
Shape = tuple[int, ...]
Value = bool | int | float | str | None | tuple["Value", ...]


class Record(msgspec.Struct, frozen=True, gc=False):
    """Free of cycles, so the garbage collector need not visit a million of them."""


class Source(Record, frozen=True):
    """The innermost line outside torch and this package."""

    file: str
    """Never absolute: relative to the working directory or to the package's parent."""
    line: int
    text: str
    function: str
    caller: Source | None = None
    """The user's own line, where this one is in an installed library."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Storage(Record, frozen=True):
    """One allocation. Cost belongs here, however many tensors view it."""

    id: int
    nbytes: int
    device: str
    kind: Kind
    shape: Shape
    """With `dtype`, of the tensor through which it was first seen."""
    dtype: str
    holders: tuple[int, ...] = ()
    """The nodes that keep it alive, in order. The first is charged. Empty for a temporary."""
    name: str | None = None
    """The dotted name of a parameter or buffer."""
    op: str | None = None
    """The op that made it, as the user called it: "matmul"."""
    source: Source | None = None
    module: str = ""
    call: int | None = None
    """The call that made it, as its result or, if not among its outputs, inside it."""
    offloaded: bool = False
    """On the host, while the computation that keeps it runs on an accelerator."""

    def __repr__(self) -> str:
        origin = self.name or self.op
        what = f"{self.kind} {origin}" if origin else self.kind
        return f"<Storage {self.id}: {format_bytes(self.nbytes)} on {self.device}, {what}>"


class SavedTensor(Record, frozen=True):
    """What one slot of a node keeps.

    `name` is torch's own ("self", "result1", "indices[0]"), or says where else the tensor is:
    "variable" (a leaf), "saved_tensors[0]" and "ctx.out" (a custom Function), "checkpoint[0]"
    (what a checkpoint keeps, listed on its region's first node), "hook[0]" (a hook's closure).
    A slot with several storages has one record for each: "self.values", "self.indices".
    """

    name: str
    state: State
    storage: Storage | None = None
    shape: Shape | None = None
    strides: Shape | None = None
    dtype: str | None = None
    nbytes: int = 0
    """The tensor's own elements times their size, which may be far from its storage's size."""
    producer: int | None = None
    """The node that computed the tensor, or the base that it is a view of."""
    overwritten_by: int | None = None
    """The call that made it `modified`, where that was seen."""

    @property
    def device(self) -> str | None:
        return self.storage.device if self.storage else None

    def __repr__(self) -> str:
        layout = f" {self.shape} {self.dtype}" if self.storage else ""
        return f"<SavedTensor {self.name}{layout} {self.state}>"


class Output(Record, frozen=True):
    """A result of a node's forward op."""

    shape: Shape
    dtype: str


class Node(Record, frozen=True):
    """One backward node."""

    id: int
    name: str
    inputs: tuple[int | None, ...]
    """torch's `next_functions`, in order: None where an operand needs no gradient."""
    saved: tuple[SavedTensor, ...]
    values: dict[str, Value]
    """Saved sizes, dims and flags. Equal dicts are shared between nodes: do not change them."""
    outputs: tuple[Output, ...]
    module: str = ""
    """A dotted path. Empty for the top module and for code outside any module."""
    source: Source | None = None
    call: int | None = None
    earlier: bool = False
    """Built before the observed run began, or before an earlier backward pass in it."""
    wraps: str | None = None
    """The node that a `CopySlices` hides, where torch shows it."""

    def __repr__(self) -> str:
        where = f" in {self.module}" if self.module else ""
        saves = ", ".join(saved.name for saved in self.saved if saved.state != "empty")
        return f"<Node {self.id}: {self.name}{where}, saves {saves or 'nothing'}>"


class Call(Record, frozen=True):
    """A torch function, custom Function, checkpoint or compiled region that the run called.

    Only the outermost torch function is seen: `F.cross_entropy` is one call with two nodes.
    """

    id: int
    op: str
    """"linear", "add_", "getitem"; a Function's class name; "checkpoint"; "compiled"."""
    inputs: tuple[int, ...]
    """The storages of its tensor operands, in order."""
    outputs: tuple[int, ...]
    """The storages of its results. That of a view or an in-place op is also an input."""
    options: dict[str, Value]
    """Its plain arguments, by keyword or position ("2"), and "autocast", "generator" and
    "transformed" where it ran under autocast, with its own generator or in `torch.func`."""
    source: Source | None
    module_call: int | None
    within: int | None
    """The custom Function or checkpoint that it ran inside."""
    inplace: bool = False


class ModuleCall(Record, frozen=True):
    """One call of a module. A module called twice has two."""

    id: int
    path: str
    type: str
    parent: int | None
    inputs: tuple[int, ...]
    """The storages of its tensor arguments."""
    source: Source | None
    """The line that called it."""
    training: bool
    wants_checkpointing: bool
    """It has a true flag such as `gradient_checkpointing` or `use_checkpoint`."""


class Parameter(Record, frozen=True):
    """A parameter of the inspected model, whether or not the graph reaches it."""

    name: str
    nbytes: int
    trainable: bool
    storage: int | None
    reached: bool
    """The graph has a node that accumulates its gradient."""
    model: int = 0
    """Which of the run's separate models has it."""


class Moment(Record, frozen=True):
    """The fullest instant of one step of forward or backward, in bytes above the start."""

    phase: Literal["forward", "backward"]
    node: int | None
    activations: int
    gradients: int
    temporaries: int

    @property
    def nbytes(self) -> int:
        return self.activations + self.gradients + self.temporaries


class Graph(Record, frozen=True):
    """One capture."""

    title: str
    nodes: tuple[Node, ...]
    """In the order that forward made them, each leaf just before its first user."""
    roots: tuple[int, ...]
    storages: tuple[Storage, ...]
    """All that the run touched. Only those with holders are kept by the graph."""
    calls: tuple[Call, ...]
    module_calls: tuple[ModuleCall, ...]
    parameters: tuple[Parameter, ...]
    environment: dict[str, bool | int | str]
    origin: Literal["observed", "tensor", "estimate"]
    """A watched run; a graph as it stood, with no calls or lines; or a run on fake tensors."""
    partial: bool = False
    """The run ended in an exception."""
    lingering: tuple[int, ...] = ()
    """Storages that forward made and left alive outside the graph: outputs and caches."""
    timeline: tuple[Moment, ...] = ()
    """Empty unless backward was measured. Its fullest moment is the peak."""
    at_backward: bool = False
    """The user's own code was about to run backward from its roots."""

    def __repr__(self) -> str:
        return f"<Graph {self.title!r}: {len(self.nodes):,} nodes>"
