"""The allocations that a run on fake tensors would have made."""

from collections.abc import Iterable
from typing import Any
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.capture.tensors import Memory, own_bytes, parts
from inspector.capture.timeline import Block, Change, History, Role


class Simulation(History):
    def __init__(self) -> None:
        super().__init__()
        self._alive: dict[int, tuple[Block, ReferenceType[Memory]]] = {}

    def note(self, op: Any, operands: list[Tensor], results: list[Tensor]) -> None:
        """An op that is no view has run."""
        number = internals.current_sequence_number()
        older = {id(memory) for tensor in operands for *_, memory in parts(tensor)}
        for tensor in results:
            for *_, memory in parts(tensor):
                if id(memory) not in older and id(memory) not in self._alive:
                    self._allocate(memory, tensor.device.type == "cpu", number)
        if results and (scratch := _scratch_bytes(op, operands, results)):
            block = Block(scratch, results[0].device.type == "cpu")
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
    name = op.overloadpacket.__name__
    if name == "convolution":  # Operands and results pass through the backend's own layout.
        return max(own_bytes(operands), own_bytes(results))
    if name == "convolution_backward":
        return own_bytes(operands)
    if name == "native_batch_norm_backward":
        return own_bytes(results)
    if name.endswith("mm") or "softmax" in name or "norm" in name:
        # An expanded gradient, such as that of a sum, is written out in full.
        return own_bytes(t for t in operands if t.layout is torch.strided and 0 in t.stride())
    return 0
