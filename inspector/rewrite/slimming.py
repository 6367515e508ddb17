"""`slim`: a block in which autograd keeps less, and backward gives the same bits."""

import threading
from contextlib import ContextDecorator
from typing import Any, get_args

import torch

from inspector.advice.facts import SlimRule
from inspector.capture import ops
from inspector.capture.patches import QuietMode
from inspector.errors import InspectorError
from inspector.rewrite.session import EXPOSING, Session

RULES: tuple[SlimRule, ...] = get_args(SlimRule)


class slim(ContextDecorator):
    """Apply the lossless rewrites to the forward pass in a block: `with inspector.slim():`.

    Outputs and gradients keep their bits. Backward may run inside the block or after it.
    `slim("masks", "views")` applies only those rules; in nested blocks the innermost decides.
    """

    def __init__(self, *rules: SlimRule) -> None:
        for rule in rules:
            if not isinstance(rule, str):
                raise InspectorError(
                    f"slim takes the names of rules, not a {type(rule).__name__}:"
                    " write `with inspector.slim():` around the forward pass."
                )
            if rule not in RULES:
                raise InspectorError(f"slim has no rule {rule!r}: choose from {', '.join(RULES)}.")
        self._rules = frozenset(rules or RULES)

    def __enter__(self) -> None:
        if torch.compiler.is_dynamo_compiling():
            return
        if _thread.mode is None:
            _thread.mode = _Mode().__enter__()
        _thread.mode.open(self._rules)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if torch.compiler.is_dynamo_compiling() or (mode := _thread.mode) is None:
            return
        try:
            mode.close(failed=kind is not None)
        finally:
            if not mode.sessions:
                _thread.mode = None
                mode.__exit__()


class _Mode(QuietMode):
    """One for each thread, with a session for each open block."""

    def __init__(self) -> None:
        self.sessions: list[Session] = []
        self._ops: dict[Any, ops.Op] = {}

    def open(self, rules: frozenset[SlimRule]) -> None:
        self.sessions.append(Session(rules))
        for outer in self.sessions[-2:-1]:
            outer.finish()

    def close(self, failed: bool) -> None:
        self.sessions.pop().finish(failed)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op = self._ops.get(func) or self._ops.setdefault(func, ops.describe(func))
        if op.is_query and op.name not in EXPOSING:
            return func(*args, **kwargs) if kwargs else func(*args)
        return self.sessions[-1].call(op, func, args, kwargs or {})

    def catch_up(self) -> None:
        self.sessions[-1].catch_up()

    def before_backward(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        self.sessions[-1].finish()


class _Thread(threading.local):
    mode: _Mode | None = None


_thread = _Thread()
