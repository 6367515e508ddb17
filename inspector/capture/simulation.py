"""The allocations that a run on fake tensors would have made."""

from collections.abc import Iterable
from typing import Any
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.capture.scratch import scratch_bytes, workspace_bytes
from inspector.capture.tensors import Memory, parts
from inspector.capture.timeline import Block, Change, History, Role


class Simulation(History):
    def __init__(self) -> None:
        super().__init__()
        self._alive: dict[int, tuple[Block, ReferenceType[Memory]]] = {}

    def note(
        self, op: Any, args: tuple[Any, ...], operands: list[Tensor], results: list[Tensor]
    ) -> None:
        """An op that is no view has run."""
        number = internals.current_sequence_number()
        older = {id(memory) for tensor in operands for *_, memory in parts(tensor)}
        for tensor in results:
            for *_, memory in parts(tensor):
                if id(memory) not in older and id(memory) not in self._alive:
                    size = memory.nbytes() or workspace_bytes(op, args)
                    self._allocate(memory, Block(size, tensor.device.type == "cpu"), number)
        if results and (scratch := scratch_bytes(op, args, operands, results)):
            block = Block(scratch, results[0].device.type == "cpu")
            self.changes += [Change(block, +1, number), Change(block, -1, number)]

    def label(self, role: Role, storages: Iterable[torch.UntypedStorage]) -> None:
        self._assign(role, (self._alive[id(s)][0] for s in storages if id(s) in self._alive))

    def _allocate(self, memory: Memory, block: Block, number: int) -> None:
        key, changes, alive = id(memory), self.changes, self._alive
        changes.append(Change(block, +1, number))
        alive[key] = block, ref(memory, lambda _: changes.append(Change(alive.pop(key)[0], -1, -1)))
