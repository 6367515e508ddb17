"""Where an op was called from: its line, its module, and the Function or checkpoint around it.

All of it is read from the Python stack, so the model needs no hooks. No frame is ever kept, since
that would keep its tensors. A frame that has been read carries its `Scope` among its locals
instead, and the next op stops climbing there.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import unwrap
from itertools import count
from types import CodeType, FrameType
from typing import Any

import msgspec
from torch.autograd.function import BackwardCFunction, Function

from inspector.capture.internals import CHECKPOINT, MODULE_CALL
from inspector.capture.search import family
from inspector.capture.sources import Role, Sources, role_of
from inspector.graph.model import Source

_SERIALS = count()
_INTERNAL, _USER = Role.INTERNAL, Role.USER


class Scope(msgspec.Struct, gc=False):
    source: Source | None
    """The line that entered it."""
    module_call: int | None = None
    within: int | None = None


class Stack:
    def __init__(
        self,
        sources: Sources,
        boundary: FrameType | None,
        on_module: Callable[[Any, tuple[Any, ...], Scope], int],
        on_region: Callable[[Any, tuple[Any, ...], Scope], int],
    ) -> None:
        """Climb as far as `boundary`. The callbacks get each new module call, and each new custom
        Function or checkpoint, with its arguments, and return an id for it."""
        self._sources = sources
        self._boundary = boundary
        self._on_module, self._on_region = on_module, on_region
        self._mark = f"__inspector_scope_{next(_SERIALS)}__"
        self._codes: dict[int, tuple[Role, bool, CodeType]] = {}
        """By id, since hashing a code is slow. Holding the code keeps its id taken."""
        self._lines: dict[tuple[int, int, int], Source] = {}
        self._outermost = Scope(self._users_line(boundary))

    def locate(self, frame: FrameType | None) -> Scope:
        """The scope of the line that `frame` is running."""
        innermost = users = None
        boundary, scope = self._boundary, self._outermost
        while frame is not None and frame is not boundary:
            code = frame.f_code
            role, opens_scope, _ = self._codes.get(id(code)) or self._learn(code)
            if users is None and role is not _INTERNAL:
                innermost = innermost or frame
                users = frame if role is _USER else None
            if opens_scope:
                variables = frame.f_locals
                scope = variables.get(self._mark) or self._enter(frame, variables)
                break
            frame = frame.f_back
        if innermost is None:
            return scope
        if innermost is users:
            caller = None
        else:
            caller = self._source(users) if users else _users_part(scope.source)
        return Scope(self._source(innermost, caller), scope.module_call, scope.within)

    def _learn(self, code: CodeType) -> tuple[Role, bool, CodeType]:
        opens_scope = code is MODULE_CALL or code is CHECKPOINT or bool(_function_of(code))
        return self._codes.setdefault(id(code), (role_of(code.co_filename), opens_scope, code))

    def _enter(self, frame: FrameType, variables: Any) -> Scope:
        outer, code = self.locate(frame.f_back), frame.f_code
        if code is MODULE_CALL:
            arguments = (*variables["args"], *variables["kwargs"].values())
            module_call = self._on_module(variables["self"], arguments, outer)
            scope = Scope(outer.source, module_call, outer.within)
        elif code is CHECKPOINT:
            arguments = (*variables["args"], *variables["kwargs"].values())
            scope = Scope(outer.source, outer.module_call, self._on_region(None, arguments, outer))
        else:
            # This is the forward's first op, so its only locals are still its arguments.
            arguments = tuple(variables.values())
            context = arguments[0] if arguments else None
            is_context = issubclass(type(context), BackwardCFunction)
            function = context._forward_cls if is_context else _function_of(code)  # type: ignore[union-attr]
            region = self._on_region(function, arguments, outer)
            scope = Scope(outer.source, outer.module_call, region)
        variables[self._mark] = scope
        return scope

    def _source(self, frame: FrameType, caller: Source | None = None) -> Source:
        code = frame.f_code
        source = self._lines.get(key := (id(code), id(caller), frame.f_lasti))
        if source is None:
            source = self._sources.at(code.co_filename, frame.f_lineno or 0, code.co_name, caller)
            self._lines[key] = source
        return source

    def _users_line(self, frame: FrameType | None) -> Source | None:
        """The line that started the run, for a model whose code is all in torch."""
        while frame is not None and role_of(frame.f_code.co_filename) is _INTERNAL:
            frame = frame.f_back
        return self._source(frame) if frame and role_of(frame.f_code.co_filename) is _USER else None


@lru_cache(1024)
def _function_of(code: CodeType) -> type | None:
    """The custom Function whose forward this is. From torch 2.14, `apply` has no Python frame."""
    for function in family(Function) if code.co_name == "forward" else ():
        forward = vars(function).get("forward")
        if forward and getattr(unwrap(forward), "__code__", None) == code:
            return function
    return None


def _users_part(source: Source | None) -> Source | None:
    return (source.caller or source) if source else None
