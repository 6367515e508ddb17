"""One forward pass under slim: take over the slots of new nodes, and shrink what they hold.

A storage shrinks only once the graph is its last owner. By then all of its readers are known,
nothing can write to it, and letting go of it really frees it.
"""

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from inspector.advice.facts import SlimRule
from inspector.capture import internals, ops
from inspector.capture.internals import BackwardNode, next_sequence_number, unobserved
from inspector.capture.tensors import base_of
from inspector.rewrite import choice, lingering, needs, slots, tracing
from inspector.rewrite.blank import IGNORING_STRIDES, Blank
from inspector.rewrite.holding import Holding, Rewrite, Use
from inspector.rewrite.layout import Layout, in_private, is_large, is_on_default_stream, is_plain
from inspector.rewrite.lineage import Lineage
from inspector.rewrite.planning import Planner
from inspector.rewrite.values import Value, Values, is_lasting

EXPOSING = frozenset(
    """_lazy_clone array cuda_array_interface data data_ptr dlpack numpy record_stream storage
    untyped_storage""".split()
)
"""After one of these, the storage can be shared, written to or freed out of sight."""

_COLLECTIVES = ("torch.distributed.distributed_c10d", "torch._ops.c10d")
_NEEDING_HISTORY: frozenset[SlimRule] = frozenset(("masks", "casts", "recompute", "attention"))


class Session:
    def __init__(self, rules: frozenset[SlimRule]) -> None:
        self._rules = rules
        self._values = Values()
        self._tracer = tracing.Tracer(self._values)
        self._lineage = Lineage()
        self._waiting: dict[int, Value] = {}
        """Saved values that others still use, by serial."""
        self._released: set[int] = set()
        """Those of them that have lost a user since the last look."""

    def call(self, op: ops.Op, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.catch_up()
        with unobserved():
            operands = ops.tensors_among((*args, *kwargs.values()))
            written = (
                operands if _is_collective(function) else ops.written_tensors(op, args, kwargs)
            )
            builds_graph = torch.is_grad_enabled() and not internals.is_transforming()
            is_traced = (
                builds_graph
                and not self._rules.isdisjoint(_NEEDING_HISTORY)
                and "out" not in kwargs
                and tracing.is_traced(op.name, operands)
            )
            if op.name in EXPOSING:
                self._expose(operands, is_replaced=bool(written))
            elif written:
                self._values.protect(written)
                # The tracer needs the old value of what a kernel changes in place, and retires it.
                self._values.overwrite(t for t in written if not (is_traced and t is operands[0]))
            # Some convolutions ask for a pointer to write through, and then only read.
            read = self._marked(operands) if op.name in tracing.CONVOLUTIONS else ()
        first = next_sequence_number()
        result = (
            self._tracer.run(function, args, kwargs) if is_traced else function(*args, **kwargs)
        )
        with unobserved():
            for value, tensor in read:
                value.mark(tensor)
            if builds_graph and next_sequence_number() > first:
                self._take_over(first, operands, ops.tensors_in(result) or [*map(base_of, written)])
        return result

    def catch_up(self) -> None:
        if not self._released:
            return
        with in_private():
            for serial in sorted([self._released.pop() for _ in range(len(self._released))]):
                if value := self._waiting.get(serial):
                    self._settle(value)

    def finish(self, failed: bool = False) -> None:
        """Decide on all that still waits. From here on, no write can be seen as it happens."""
        with in_private():
            try:
                for _, value in sorted(self._waiting.items()) if not failed else ():
                    self._settle(value, is_last_look=True)
            finally:
                self._waiting.clear()
                for value in list(self._values.present.values()):
                    value.unmark()
                self._values.present.clear()

    def _expose(self, operands: list[Tensor], is_replaced: bool) -> None:
        tensor = operands[0]
        value = self._values.present.get(tensor.untyped_storage()) if is_plain(tensor) else None
        self._values.expose(operands)
        # After `x.data = y`, the nodes that saved x itself read y.
        if is_replaced and value and (holding := value.site.find_holding()):
            for kept, use in list(holding.readers.items()):
                if use.saved() is tensor:
                    kept.data = tensor
                    holding.remove_reader(kept)

    def _marked(self, operands: list[Tensor]) -> list[tuple[Value, Tensor]]:
        known = [(self._values.of(tensor), tensor) for tensor in operands if is_large(tensor)]
        return [(value, tensor) for value, tensor in known if value.is_marked]

    def _take_over(self, first: int, operands: list[Tensor], results: list[Tensor]) -> None:
        large = [tensor for tensor in (*results, *operands) if is_large(tensor)]
        if not large or not is_on_default_stream(large[0].device):
            return
        roots = [tensor.grad_fn for tensor in results if is_plain(tensor) and not tensor.is_leaf]
        for node in self._lineage.add(first, roots):
            self._take_slots(node)
        for tensor in large:
            value = self._values.present.get(tensor.untyped_storage())
            if value and value.serial in self._waiting:
                self._watch(value, tensor)

    def _take_slots(self, node: BackwardNode) -> None:
        found = slots.open_slots(node)
        if not found:
            return
        number, unread = node._sequence_nr(), needs.unread_slots(node, self._rules)
        self_shape = next((slot.tensor.shape for slot in found if slot.name == "self"), ())
        for slot in filter(lambda slot: is_large(slot.tensor), found):
            tensor, value = slot.tensor, self._values.of(slot.tensor)
            if is_lasting(base_of(tensor)):
                value.savers[number] = None
            elif slot.name in unread:
                kept, ignores_strides = slot.take(), type(node).__name__ in IGNORING_STRIDES
                kept.data = Blank(value.site, Layout.of(tensor), ignores_strides)
                kept.unpack_hook = Blank.unpack
            else:
                holding = value.site.find_holding() or Holding(tensor)
                need = needs.need_of(node, slot.name, self_shape)
                holding.add_reader(slot.take(), Use(Layout.of(tensor), need, number, ref(tensor)))
                value.site.holding = ref(holding)
                value.savers[number] = None
                self._waiting[value.serial] = value
                self._released.add(value.serial)
                self._watch(value, tensor)

    def _watch(self, value: Value, tensor: Tensor) -> None:
        release, serial = self._released.add, value.serial
        for user in (tensor, base_of(tensor)):
            known = value.users.get(id(user))
            if known is None or known() is not user:
                value.users[id(user)] = ref(user, lambda _: release(serial))

    def _settle(self, value: Value, is_last_look: bool = False) -> None:
        holding = value.site.find_holding()
        if holding and holding.whole and holding.readers:
            if outsiders := holding.count_outsiders():
                if is_last_look:
                    self._plan_for_later(value, holding, outsiders)
                return
            if value.is_marked and value.is_intact():
                holding.seal = None
            holding.plan(self._choose(value, holding, value.is_intact(), may_copy=True))
            if holding.rewrite:
                holding.shrink()
            elif value.is_intact():
                choice.offer_as_twin(value, holding)
            value.unmark()
            value.step = None
        del self._waiting[value.serial]

    def _plan_for_later(self, value: Value, holding: Holding, outsiders: int) -> None:
        users = [user for known in value.users.values() if (user := known()) is not None]
        if len(users) == outsiders:
            is_intact = value.is_intact() and lingering.can_see_writes(value.site.device)
            # Until they let go, a copy would be more than plain autograd holds.
            holding.plan(self._choose(value, holding, is_intact, may_copy=False))
            if holding.rewrite:
                lingering.shrink_after(holding, users)

    def _choose(
        self, value: Value, holding: Holding, is_intact: bool, may_copy: bool
    ) -> Rewrite | None:
        if not holding.can_shrink():
            return None
        if value.step and is_intact:
            recipe = Planner(value, holding, self._lineage, may_copy).recipe()
            if recipe and recipe.rule in self._rules:
                return recipe
        for rewrite in choice.encodings(value, holding, is_intact):
            if rewrite.rule in self._rules and (rewrite.is_exact or not holding.dependents):
                return rewrite
        return None


def _is_collective(function: object) -> bool:
    """It may write to any operand, and bumps no version counter."""
    return getattr(function, "__module__", None) in _COLLECTIVES
