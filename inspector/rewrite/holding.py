"""One storage as the graph keeps it: whole at first, then in a smaller form, then rebuilt."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, Protocol
from weakref import ReferenceType, WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from inspector.advice.facts import SlimRule
from inspector.capture import internals
from inspector.capture.view_writes import Kept
from inspector.rewrite.layout import Layout, Memory, in_private, is_on_default_stream
from inspector.rewrite.needs import Need
from inspector.rewrite.seal import Check, ModifiedError, Seal, is_putting_off, putting_off, require


class Form(Protocol):
    def rebuild(self) -> Tensor:
        """A tensor on a storage that every reader can take for the original."""


class Rewrite(NamedTuple):
    rule: SlimRule
    make: Callable[[Memory], Form]
    is_exact: bool
    """Whether every byte comes back, and not only what the present readers need."""
    sources: tuple["Holding", ...] = ()
    windows: Collection[Layout] = ()
    """Where it is not exact, these parts come back exactly all the same."""


class Use(NamedTuple):
    layout: Layout
    need: Need
    node: int
    saved: ReferenceType[Tensor]
    """The tensor that torch had put in the slot."""


class Holding:
    """Lives as long as a slot reads it, or a recipe does."""

    def __init__(self, tensor: Tensor) -> None:
        self.whole: Kept | None = Kept(tensor.detach(), tensor._version, None)
        self.nbytes = tensor.untyped_storage().nbytes()
        self.readers: WeakKeyDictionary[Kept, Use] = WeakKeyDictionary()
        self.dependents: WeakSet[Holding] = WeakSet()
        self.rewrite: Rewrite | None = None
        self.is_exact = True
        self.watch: list[ReferenceType[Tensor]] = []
        self.seal: Seal | None = None
        """Set if recipes rest on it while others can still write to it."""
        self._form: Form | None = None
        self._rebuilt: Tensor | None = None
        self._checks: list[Check] = []
        """Of its sources, if it was restored before backward."""
        self._slots = self._unread = 0

    @property
    def sources(self) -> tuple["Holding", ...]:
        return self.rewrite.sources if self.rewrite else ()

    def add_reader(self, kept: Kept, use: Use) -> None:
        self.readers[kept] = use
        _holdings[kept] = self

    def remove_reader(self, kept: Kept) -> None:
        del self.readers[kept], _holdings[kept]

    def count_outsiders(self) -> int:
        """The tensors on this storage that are not ours. With any, a rewrite would free nothing."""
        assert self.whole
        return internals.count_tensors_on(self.whole.data.untyped_storage()) - len(self.readers) - 1

    def is_unchanged(self) -> bool:
        if self.whole is None:
            return True
        return _is_current(self.whole) and self.whole.data.untyped_storage().nbytes() == self.nbytes

    def gives_back(self, window: Layout) -> bool:
        """Whether a recipe could read this part of it."""
        if self.is_exact:
            return True
        # A seal covers every byte, and one is put on what is still whole.
        is_settled = self.whole is None and self.seal is None
        return is_settled and window.unexpanded() in (self.rewrite.windows if self.rewrite else ())

    def can_shrink(self) -> bool:
        """A slot that was overwritten stays as it is, and raises torch's error in backward."""
        assert self.whole
        is_current = self.is_unchanged() and all(map(_is_current, self.readers))
        return is_current and is_on_default_stream(self.whole.data.device)

    def plan(self, rewrite: Rewrite | None) -> None:
        for source in self.sources:
            source.dependents.discard(self)
        self.rewrite = rewrite
        self.is_exact &= rewrite is None or rewrite.is_exact
        for source in self.sources:
            source.dependents.add(self)
            if source.whole and source.count_outsiders():
                memory = source.whole.data.untyped_storage()
                source.seal = source.seal or Seal(memory)
                _thread.sources.setdefault(memory, WeakSet()).add(source)

    def shrink(self) -> None:
        """Apply the plan, and let go of the storage."""
        assert self.rewrite and self.whole
        self._form = self.rewrite.make(self.whole.data.untyped_storage())
        readers = list(self.readers.items())
        for kept, use in readers:
            kept.data, kept.unpack_hook = Window(self, use.layout), Window.unpack
        self.readers.clear()
        self.whole, self._slots = None, len(readers)

    def restore(self) -> None:
        """Keep the storage whole from now on, as plain autograd would."""
        if self._form and self._rebuilt is None:
            self._rebuilt = self._form.rebuild()
        self._form = None
        self.plan(None)

    def restore_early(self) -> None:
        """If a source has changed already, that is for backward to report: it may never run."""
        with suppress(ModifiedError), putting_off() as checks:
            self.restore()
            self._checks += checks

    def as_source(self) -> Memory:
        """The storage, for a recipe to read."""
        if not self.is_unchanged():
            raise ModifiedError
        memory: Memory = self.whole.data.untyped_storage() if self.whole else self.rebuilt()
        if self.seal:
            require(self.seal.check(memory))
        return memory

    def rebuilt(self) -> Memory:
        """It stays for the other readers, so nothing is rebuilt twice in one backward pass."""
        for check in self._checks:
            require(check)
        form, tensor = self._form, self._rebuilt
        if tensor is None:
            assert form
            tensor = form.rebuild()
            if internals.is_in_backward() and not is_putting_off():
                self._rebuilt, self._unread = tensor, self._slots
                # With create_graph, new nodes save it, and the small form would be an extra.
                if torch.is_grad_enabled() or not internals.backward_keeps_graph():
                    self.restore()
                else:
                    internals.after_backward(self._forget_rebuilt)
        return tensor.untyped_storage()

    def note_read(self) -> None:
        self._unread -= 1
        if self._unread <= 0:
            self._forget_rebuilt()

    @internals.never_compiled
    def _forget_rebuilt(self) -> None:
        if self._form:
            self._rebuilt = None


class Window(NamedTuple):
    """What one slot keeps once its storage has shrunk."""

    holding: Holding
    layout: Layout

    @internals.never_compiled
    def unpack(self) -> Tensor:
        with in_private():
            tensor = self.layout.over(self.holding.rebuilt())
        self.holding.note_read()
        return tensor


def resting_on(memory: Memory) -> list[Holding]:
    """All that this thread's recipes would rebuild from a storage, whichever block made them."""
    return [each for source in _thread.sources.get(memory, ()) for each in source.dependents]


def _is_current(kept: Kept) -> bool:
    return bool(kept.data._version == kept.version)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.sources: WeakKeyDictionary[Memory, WeakSet[Holding]] = WeakKeyDictionary()
        """The holdings that recipes read and others can write to."""


_thread = _Thread()

_holdings: WeakKeyDictionary[Kept, Holding] = WeakKeyDictionary()
"""Keeps each holding alive for its slots."""
