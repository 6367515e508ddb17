"""From a history of allocations, measured or simulated, to the fullest moment of each step."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Literal

import msgspec
import torch

from inspector.graph.model import Moment

Role = Literal["activations", "gradients", "temporaries", "ours"]
"""What a block turned out to be. "ours" is this package's own, and never counts."""


class Block(msgspec.Struct, gc=False, eq=False):
    nbytes: int
    is_on_host: bool
    role: Role = "temporaries"


class Change(msgspec.Struct, gc=False):
    block: Block
    sign: int
    number: int
    """The sequence number of the node being made or run, or -1."""


class History:
    """Blocks as they are allocated and freed. A subclass says where that is learnt."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._forward_length: int | None = None

    def label(self, role: Role, storages: Iterable[torch.UntypedStorage]) -> None:
        """Give a role to storages that are alive now. Labelling the activations ends forward."""
        raise NotImplementedError

    @property
    def peak(self) -> int:
        """The most bytes allocated at once, above the start."""
        sizes = (change.sign * change.block.nbytes for _, change in self._counted())
        return max(accumulate(sizes, initial=0))

    def timeline(self, nodes: Mapping[int, int]) -> tuple[Moment, ...]:
        """`nodes` gives the id for each sequence number."""
        moments: list[Moment] = []
        alive = dict.fromkeys(("activations", "gradients", "temporaries"), 0)
        step: tuple[Literal["forward", "backward"], int | None] = "forward", None
        for index, change in self._counted():
            alive[change.block.role] += change.sign * change.block.nbytes
            if change.sign < 0:
                continue
            is_forward = self._forward_length is None or index < self._forward_length
            # An allocation between nodes belongs to the step before it.
            previous, node = step, nodes.get(change.number, step[1])
            step = "forward" if is_forward else "backward", node
            moment = Moment(*step, alive["activations"], alive["gradients"], alive["temporaries"])
            if step != previous or not moments:
                moments.append(moment)
            elif moment.nbytes > moments[-1].nbytes:
                moments[-1] = moment
        return tuple(moments)

    def _assign(self, role: Role, blocks: Iterable[Block | None]) -> None:
        for block in filter(None, blocks):
            block.role = role
        if role == "activations":
            self._forward_length = len(self.changes)

    def _counted(self) -> list[tuple[int, Change]]:
        """Where an accelerator is in use, its memory is the one that runs out."""
        on_host = all(change.block.is_on_host for change in self.changes)
        return [
            (index, change)
            for index, change in enumerate(self.changes)
            if change.block.is_on_host == on_host and change.block.role != "ours"
        ]
