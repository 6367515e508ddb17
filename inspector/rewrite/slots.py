"""Taking over the slots of a built-in node, one at a time and with no global hook."""

from functools import cache
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from inspector.capture.internals import BackwardNode, never_compiled
from inspector.capture.view_writes import Kept

never_compiled(Kept.unpack)


class Slot(NamedTuple):
    name: str
    raw: Any
    tensor: Tensor

    def take(self) -> Kept:
        """Put a payload in the slot that can be changed later. It makes torch's version check."""
        if self.raw.unpack_hook is not None:
            kept: Kept = self.raw.data
        else:
            # The user's own tensor must be able to die: that is how we learn that they let go.
            kept = Kept(self.tensor.detach(), self.tensor._version, None)
            self.raw.register_hooks(lambda _: kept, Kept.unpack)
        return kept


def open_slots(node: BackwardNode) -> list[Slot]:
    """The slots that hold an unchanged tensor under no hook of the user's.

    A custom function has none: its backward may write to what it saved, or read attributes of it.
    """
    if isinstance(node, BackwardCFunction):
        return []
    found = []
    for name in _slot_names(type(node)):  # type: ignore[arg-type]
        raws = getattr(node, f"_raw_saved_{name}")
        raws = raws if type(raws) is tuple else (raws,)
        is_hooked = any(raw.unpack_hook is not None for raw in raws)
        for raw in raws:
            data = raw.data
            if is_hooked:
                # `inspect` puts these around a few ops, to see what they save.
                is_ours = type(data) is Kept and data.unpack_hook is None
                if is_ours and data.data._version == data.version:
                    found.append(Slot(name, raw, data.data))
            elif data is not None and (not data._version or _can_unpack(node, name)):
                found.append(Slot(name, raw, data))
    return found


@cache
def _slot_names(kind: type) -> tuple[str, ...]:
    prefix = "_raw_saved_"
    return tuple(name.removeprefix(prefix) for name in dir(kind) if name.startswith(prefix))


def _can_unpack(node: BackwardNode, name: str) -> bool:
    """False if the call that saved it has overwritten it too, as `x.mul_(x)` does."""
    try:
        getattr(node, f"_saved_{name}")
    except RuntimeError:
        return False
    return True
