"""The function mode that watches a run. It only takes notes: the walk does the counting."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import ref

import msgspec
import torch
from torch import Tensor, nn

from inspector.capture import internals, ops, view_writes
from inspector.capture.environment import autocast_dtype
from inspector.capture.internals import next_sequence_number, unobserved
from inspector.capture.ledger import Origin
from inspector.capture.notes import ModuleVisit, Notes
from inspector.capture.patches import QuietMode
from inspector.capture.sources import Role, role_of
from inspector.capture.stack import Scope, Stack
from inspector.capture.state import Guard
from inspector.capture.tensors import base_of, parts
from inspector.graph.model import Call, Value

OnBackward = Callable[[tuple[Any, ...], bool], None]

_OPERAND, _RESULT = Origin.OPERAND, Origin.RESULT


class Observer(QuietMode):
    def __init__(
        self, notes: Notes, boundary: FrameType | None, guard: Guard | None, on_backward: OnBackward
    ) -> None:
        self._guard, self._on_backward = guard, on_backward
        self._ops: dict[Any, ops.Op] = {}
        self._compiled: tuple[Scope, int] | None = None
        self.restart(notes, boundary)

    def restart(self, notes: Notes, boundary: FrameType | None) -> None:
        """Write in these notes from now on. Lines are looked for in frames below `boundary`."""
        self._notes = notes
        self._stack = Stack(notes.sources, boundary, self._note_module, self._note_region)
        notes.first_number = next_sequence_number()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        # The stack points back here, and a cycle would hold frames until the next collection.
        del self._stack, self._on_backward, self._guard

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op = self._ops.get(func) or self._ops.setdefault(func, ops.describe(func))
        if op.is_query:
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs = kwargs or {}
        notes = self._notes
        watched: view_writes.Watched | None = None
        with unobserved():
            scope = self._stack.locate(sys._getframe(1))
            operands, options = ops.split_arguments(op, args, kwargs)
            inputs = self._note_operands(operands)
            if op.picks_backend:
                notes.environment.sample_flags(id(scope.source))
            if operands and internals.is_autocasting():
                self._note_autocast(operands[0], options)
            if internals.is_transforming():
                options["transformed"] = True
            written = ops.written_tensors(op, args, kwargs) if kwargs or op.writes else ()
            if self._guard and (written or kwargs):
                self._guard_operands(op, written, kwargs.get("generator"))
            if op.writes_to_slices or (written and written[0]._is_view()):
                watched = [] if view_writes.can_watch() and operands else None
        start = next_sequence_number()
        if watched is None:
            result = func(*args, **kwargs)
        else:
            with view_writes.watching(operands[0], watched):
                result = func(*args, **kwargs)
        end = next_sequence_number()
        with unobserved():
            if results := ops.tensors_in(result) or written:
                call = Call(
                    len(notes.calls),
                    op.name,
                    inputs,
                    notes.ledger.ids(results, _RESULT, len(notes.calls)),
                    options,
                    scope.source,
                    scope.module_call,
                    scope.within,
                    written[0] is results[0] if written else False,
                )
                notes.add_call(call, start, end)
                if written:
                    self._note_writes(written, call.id)
                if watched is not None:
                    notes.watched[call.id] = watched
            elif op.name == "register_hook":
                self._note_hook(*args, **kwargs)
        return result

    def enter_compiled(self, caller: FrameType) -> None:
        with unobserved():
            self._compiled = self._stack.locate(caller), next_sequence_number()

    def leave_compiled(self) -> None:
        assert self._compiled
        scope, start = self._compiled
        self._compiled = None
        self._add_unseen("compiled", (), scope, start, next_sequence_number())

    def before_backward(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        if self._compiled:
            scope, start = self._compiled
            self._compiled = scope, next_sequence_number()
            self._add_unseen("compiled", (), scope, start, next_sequence_number())
        with unobserved():
            self._on_backward(roots, accumulates)

    def _note_operands(self, tensors: Iterable[Tensor]) -> tuple[int, ...]:
        ledger = self._notes.ledger
        known = len(ledger.notes)
        ids = ledger.ids(tensors, _OPERAND)
        if len(ledger.notes) > known:
            for tensor in tensors:
                self._note_history(tensor, known)
        return ids

    def _note_history(self, tensor: Tensor, known: int) -> None:
        """A new operand with a node from this run was made in it, though out of sight."""
        node = base_of(tensor).grad_fn
        if node is not None and self._notes.first_number <= node._sequence_nr():
            (call,) = self._notes.calls_of([node._sequence_nr()], type(node).__name__)
            for note in self._notes.ledger.find_all(tensor):
                if note.id >= known and note.origin is _OPERAND:
                    note.origin, note.call = _RESULT, call.id if call else None

    def _note_autocast(self, operand: Tensor, options: dict[str, Value]) -> None:
        if dtype := autocast_dtype(operand.device.type):
            options["autocast"] = dtype
            self._notes.environment.autocast.add(dtype)

    def _guard_operands(self, op: ops.Op, written: Sequence[Tensor], generator: Any) -> None:
        assert self._guard
        if generator is not None:
            self._guard.keep_generator(generator)
        for tensor in written:
            notes = self._notes.ledger.find_all(tensor)
            if any(note.origin is not _RESULT for note in notes) and not _is_sharding():
                self._guard.keep_tensor(tensor, may_be_rebound=op.name in ("data", "set_"))

    def _note_writes(self, written: Sequence[Tensor], call: int) -> None:
        for tensor in written:
            for _, part, memory in parts(tensor):
                note = self._notes.ledger.note(part, memory, _RESULT, call)
                if not part.is_inference():
                    note.writes = note.writes or []
                    note.writes.append((part._version, call))

    def _note_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> None:
        if tensor.grad_fn is not None:
            with suppress(TypeError):
                self._notes.hooks.setdefault(tensor.grad_fn._sequence_nr(), []).append(ref(hook))

    def _note_module(self, module: nn.Module, arguments: tuple[Any, ...], scope: Scope) -> int:
        if self._guard:
            self._guard.keep_module(module)
        visits = self._notes.visits
        inputs = self._note_operands(ops.tensors_among(arguments))
        visits.append(ModuleVisit(module, inputs, scope, module.training))
        return len(visits) - 1

    def _note_region(self, function: type | None, arguments: tuple[Any, ...], scope: Scope) -> int:
        inputs = self._note_operands(ops.tensors_among(arguments))
        number = next_sequence_number() if function else self._notes.next_unclaimed
        name = function.__name__ if function else "checkpoint"
        return self._add_unseen(name, inputs, scope, number, number)

    def _add_unseen(
        self, op: str, inputs: tuple[int, ...], scope: Scope, start: int, end: int
    ) -> int:
        """Add a call that did not pass through this mode."""
        call = Call(len(self._notes.calls), op, inputs, (), {}, *msgspec.structs.astuple(scope))
        self._notes.add_call(call, start, end)
        return call.id


def _is_sharding() -> bool:
    """Whether torch.distributed is the writer. It fills in parameters, and must not be undone."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and role_of(frame.f_code.co_filename) is Role.INTERNAL:
        if frame.f_code is internals.MODULE_CALL:
            return False
        if frame.f_globals.get("__name__", "").startswith(f"{torch.__name__}.distributed."):
            return True
        frame = frame.f_back
    return False
