"""A storage that the user's variables still hold when the block ends shrinks when they let go."""

import sys
from functools import partial
from weakref import ReferenceType, ref

import torch
from torch import Tensor

from inspector.capture import internals
from inspector.rewrite.holding import Holding
from inspector.rewrite.layout import in_private
from inspector.rewrite.seal import Seal

_MOST_DYING = 2
"""A callback runs while its tensor, and perhaps the last view of it, still count as users."""


def can_see_writes(device: torch.device) -> bool:
    """Only a seal shows a write through `.data` from now on, and reading one waits for a GPU."""
    return device.type == "cpu"


def shrink_after(holding: Holding, users: list[Tensor]) -> None:
    assert holding.whole
    memory = holding.whole.data.untyped_storage()
    seal = Seal(memory) if can_see_writes(memory.device) else None
    callback = partial(_on_death, ref(holding), seal)
    holding.watch = [ref(user, callback) for user in users]


@internals.never_compiled
def _on_death(reference: ReferenceType[Holding], seal: Seal | None, _: object) -> None:
    holding = reference()
    if sys.is_finalizing() or holding is None or any(user() is not None for user in holding.watch):
        return
    if holding.rewrite and holding.whole and not internals.is_in_backward():
        with in_private():
            is_alone = holding.count_outsiders() <= min(len(holding.watch), _MOST_DYING)
            if is_alone and holding.can_shrink():
                if seal is None or seal.check(holding.whole.data.untyped_storage()):
                    holding.shrink()
                else:
                    holding.plan(None)
