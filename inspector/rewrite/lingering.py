"""A storage that the user's variables still hold when the block ends shrinks when they let go."""

import sys
from functools import partial
from weakref import ReferenceType, ref

from torch import Tensor

from inspector.capture import internals
from inspector.rewrite.holding import Holding
from inspector.rewrite.layout import in_private

_MOST_DYING = 2
"""A callback runs while its tensor, and perhaps the last view of it, still count as users."""


def shrink_after(holding: Holding, users: list[Tensor]) -> None:
    callback = partial(_on_death, ref(holding))
    holding.watch = [ref(user, callback) for user in users]


def _on_death(reference: ReferenceType[Holding], _: object) -> None:
    holding = reference()
    if sys.is_finalizing() or holding is None or any(user() is not None for user in holding.watch):
        return
    if holding.rewrite and holding.whole and not internals.is_in_backward():
        with in_private():
            is_alone = holding.count_outsiders() <= min(len(holding.watch), _MOST_DYING)
            if is_alone and holding.can_shrink():
                holding.shrink()
