"""Notes on every storage that a run touches. They are weak: the ledger keeps no memory alive."""

import enum
from collections.abc import Iterable
from weakref import ReferenceType, ref

import msgspec
import torch
from torch import Tensor
from torch.nn import Parameter

from inspector.capture.tensors import Memory, parts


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
        # Weak references are equal only while their storage lives, so an address can be reused.
        self._by_memory: dict[ReferenceType[Memory], Note] = {}
        self._older: set[ReferenceType[Memory]] = set()

    def admit(self, memories: Iterable[Memory]) -> None:
        """Remember that these were there before the run. They get a note only if it uses them."""
        self._older.update(map(ref, memories))

    def find_all(self, tensor: Tensor) -> list[Note]:
        notes = (self._by_memory.get(ref(memory)) for _, _, memory in parts(tensor))
        return [note for note in notes if note is not None]

    def ids(
        self, tensors: Iterable[Tensor], origin: Origin, call: int | None = None
    ) -> tuple[int, ...]:
        ids = []
        for tensor in tensors:
            try:
                note = self._by_memory.get(ref(tensor.untyped_storage()))
            except RuntimeError:
                note = None
            if note is not None:
                ids.append(note.id)
            else:
                for _, part, memory in parts(tensor):
                    ids.append(self.note(part, memory, origin, call).id)
        return tuple(ids)

    def note(self, tensor: Tensor, memory: Memory, origin: Origin, call: int | None = None) -> Note:
        """The note on this memory. The other arguments count only when it is first seen."""
        reference = ref(memory)
        note = self._by_memory.get(reference)
        if note is not None:
            note.nbytes = memory.nbytes()
            return note
        # Storages that borrow their memory, from NumPy or a file, cannot be resized.
        if reference in self._older or not memory.resizable():
            origin, call = Origin.BEFORE, None
        base = tensor._base
        if base is None:
            base = whole = tensor
        else:
            whole = base if base.layout is tensor.layout and not base.is_nested else tensor
        kind = type(base)
        note = self._by_memory[reference] = Note(
            len(self.notes),
            reference,
            origin,
            memory.nbytes(),
            tensor.device,
            tuple(whole.shape),
            whole.dtype,
            kind is not Tensor and (kind is Parameter or isinstance(base, Parameter)),
            call,
        )
        self.notes.append(note)
        return note
