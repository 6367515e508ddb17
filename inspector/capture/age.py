"""Telling what a run made from what was there before it.

The observer sees most tensors being made. The rest come from code that it cannot see (TorchScript,
extensions, `torch.FloatTensor`) or are older than the run, and only their lifetime tells which.
"""

import gc
from collections.abc import Iterable
from weakref import ReferenceType, ref

from torch import Tensor

from inspector.capture.ledger import Note, Origin
from inspector.capture.notes import Notes
from inspector.capture.tensors import base_of, parts
from inspector.capture.walk import Walk

_WITNESS = "inspector.witness"
_UNSEEN = (Origin.OPERAND, Origin.SAVED)


def admit(notes: Notes, tensors: Iterable[Tensor]) -> None:
    """Mark these tensors, and all that their graphs keep, as older than the run."""
    histories = []
    for tensor in tensors:
        notes.ledger.admit(memory for _, _, memory in parts(tensor))
        if tensor.requires_grad and (node := base_of(tensor).grad_fn) is not None:
            histories.append(node)
    if histories:
        scratch = Notes()
        mark_as_earlier(notes, Walk(histories, scratch))
        memories = (note.memory() for note in scratch.ledger.notes)
        notes.ledger.admit(memory for memory in memories if memory is not None)


def mark_as_earlier(notes: Notes, walk: Walk) -> None:
    notes.earlier.update(entry.number for entry in walk.entries if entry.name != "AccumulateGrad")


class _Witness:
    """Lives exactly as long as the node that carries it."""


class LifetimeTest:
    """A storage of doubtful age that dies with the graph was made for it. One that outlives the
    graph was not. Create this while the graph is alive, and call `settle` after letting it go."""

    def __init__(self, walk: Walk) -> None:
        self._doubts: dict[Note, list[ReferenceType[_Witness]]] = {}
        for note, slots in walk.slots.items():
            if note.origin in _UNSEEN and not note.is_parameter:
                for held in slots:
                    if held.producer is None or walk.entries[held.producer].call is None:
                        witness = walk.nodes[held.node].metadata.setdefault(_WITNESS, _Witness())
                        self._doubts.setdefault(note, []).append(ref(witness))

    def settle(self) -> None:
        if any(n.origin is Origin.OPERAND and _any_alive(w) for n, w in self._doubts.items()):
            gc.collect()  # The graph may be part of a cycle.
        for note, witnesses in self._doubts.items():
            if note.memory() is None:
                note.origin = Origin.SAVED
            elif not _any_alive(witnesses):
                note.origin = Origin.BEFORE


def _any_alive(witnesses: list[ReferenceType[_Witness]]) -> bool:
    return any(witness() is not None for witness in witnesses)
