"""The allocations that a run on fake tensors would have made."""

from collections.abc import Iterable
from typing import Any
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.capture.tensors import Memory, parts
from inspector.capture.timeline import Block, Change, History, Role


class Simulation(History):
    def __init__(self) -> None:
        super().__init__()
        self._alive: dict[int, tuple[Block, ReferenceType[Memory]]] = {}

    def note(self, op: Any, operands: list[Tensor], results: list[Any]) -> None:
        """One op has run."""
        if op.is_view:
            return
        number = internals.current_sequence_number()
        older = {id(memory) for tensor in operands for *_, memory in parts(tensor)}
        made = [result for result in results if isinstance(result, Tensor)]
        for tensor in made:
            for *_, memory in parts(tensor):
                if id(memory) not in older and id(memory) not in self._alive:
                    self._allocate(memory, tensor.device.type == "cpu", number)
        if made and (scratch := _scratch_bytes(op, operands, made)):
            block = Block(scratch, made[0].device.type == "cpu")
            self.changes += [Change(block, +1, number), Change(block, -1, number)]

    def label(self, role: Role, storages: Iterable[torch.UntypedStorage]) -> None:
        self._assign(role, (self._alive[id(s)][0] for s in storages if id(s) in self._alive))

    def _allocate(self, memory: Memory, is_on_host: bool, number: int) -> None:
        key, block = id(memory), Block(memory.nbytes(), is_on_host)
        changes, alive = self.changes, self._alive
        changes.append(Change(block, +1, number))
        alive[key] = block, ref(memory, lambda _: changes.append(Change(alive.pop(key)[0], -1, -1)))


def _scratch_bytes(op: Any, operands: list[Tensor], results: list[Tensor]) -> int:
    """What a kernel copies for itself while it runs, which no fake tensor shows."""
    return 0
