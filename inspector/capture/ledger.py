"""Notes on every storage that a run touches. They are weak: the ledger keeps no memory alive."""

import enum
from collections.abc import Iterable
from weakref import ReferenceType, ref

import msgspec
import torch
from torch import Tensor

from inspector.capture.tensors import Memory, base_of, parts


class Origin(enum.Enum):
    BEFORE = enum.auto()
    """Known to be older than the run, or to be memory that torch did not allocate."""
    RESULT = enum.auto()
    """First seen as the result of a call."""
    OPERAND = enum.auto()
    """First seen as an operand: older than the run, or made out of sight."""
    SAVED = enum.auto()
    """First seen in the graph: most likely made inside the op that saved it."""


class Note(msgspec.Struct, gc=False, eq=False):
    id: int
    memory: ReferenceType[Memory]
    origin: Origin
    nbytes: int
    device: torch.device
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_parameter: bool
    call: int | None
    writes: list[tuple[int, int]] | None = None
    """The version that each in-place call left, and that call."""

    def overwriter(self, saved_version: int) -> int | None:
        return next((call for version, call in self.writes or () if version > saved_version), None)


class Ledger:
    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._by_memory: dict[int, Note] = {}
        self._older: dict[int, ReferenceType[Memory]] = {}

    def admit(self, memories: Iterable[Memory]) -> None:
        """Remember that these were there before the run. They get a note only if it uses them."""
        self._older.update((id(memory), ref(memory)) for memory in memories)

    def find(self, memory: Memory) -> Note | None:
        note = self._by_memory.get(id(memory))
        return note if note is not None and note.memory() is memory else None

    def find_all(self, tensor: Tensor) -> list[Note]:
        return [note for _, _, memory in parts(tensor) if (note := self.find(memory))]

    def ids(
        self, tensors: Iterable[Tensor], origin: Origin, call: int | None = None
    ) -> tuple[int, ...]:
        return tuple(
            [
                self.note(part, memory, origin, call).id
                for tensor in tensors
                for _, part, memory in parts(tensor)
            ]
        )

    def note(self, tensor: Tensor, memory: Memory, origin: Origin, call: int | None = None) -> Note:
        """The note on this memory. The other arguments count only when it is first seen."""
        note = self._by_memory.get(id(memory))
        if note is not None and note.memory() is memory:
            return note
        older = self._older.get(id(memory))
        # Storages that borrow their memory, from NumPy or a file, cannot be resized.
        if (older is not None and older() is memory) or not memory.resizable():
            origin, call = Origin.BEFORE, None
        base = base_of(tensor)
        whole = base if base.layout is tensor.layout and not base.is_nested else tensor
        note = Note(
            len(self.notes),
            ref(memory),
            origin,
            memory.nbytes(),
            tensor.device,
            tuple(whole.shape),
            whole.dtype,
            isinstance(base, torch.nn.Parameter),
            call,
        )
        self.notes.append(note)
        self._by_memory[id(memory)] = note
        return note
