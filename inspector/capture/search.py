"""Finding the tensors and modules that an arbitrary Python object keeps alive."""

import gc
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import compress
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn

from inspector.capture.internals import SavedSlot, is_fake
from inspector.capture.sources import Role, role_of

# These lead to the whole interpreter, and to nothing that their holder alone keeps alive.
_DEAD_ENDS = (type, ModuleType, FrameType, CodeType, BuiltinFunctionType, logging.Logger)


class Found(NamedTuple):
    tensors: list[Tensor]
    modules: list[nn.Module]
    complete: bool


def search(start: object, limit: float = float("inf"), named_globals: bool = False) -> Found:
    """Follow references from `start`, nearest first, to at most `limit` objects.

    Modules are returned but not entered. With `named_globals`, a function of the user's also
    leads to the globals that its code names.
    """
    tensors: list[Tensor] = []
    modules: list[nn.Module] = []
    queue, seen, complete = [start], {id(start)}, True
    for item in queue:
        # Not isinstance, which asks proxies and mocks for `__class__` and so runs their code.
        kind = type(item)
        if issubclass(kind, Tensor):
            tensors.append(item)  # type: ignore[arg-type]
        elif issubclass(kind, nn.Module):
            modules.append(item)  # type: ignore[arg-type]
        elif not issubclass(kind, _DEAD_ENDS):
            references = _references(item, named_globals)
            if len(queue) + len(references) > limit:
                complete = False
                continue
            for reference in references:
                if id(reference) not in seen:
                    seen.add(id(reference))
                    queue.append(reference)
    return Found(tensors, modules, complete)


def named_by(target: Any) -> list[Any]:
    """A callable, with its owner or arguments, and the variables that its code reads."""
    if type(target) is MethodType:
        return [target.__self__, *named_by(target.__func__)]
    if type(target) is partial:
        return [*target.args, *target.keywords.values(), *named_by(target.func)]
    return _references(target, True) if type(target) is FunctionType else [target]


def census() -> Found:
    """Every real tensor and module in the process. Costs some tens of milliseconds."""
    objects = gc.get_objects()
    wanted = {*family(Tensor), *family(nn.Module)}
    found = search(list(compress(objects, map(wanted.__contains__, map(type, objects)))))
    # The compiler keeps the fake tensors that it traced with, and their graphs.
    return found._replace(tensors=[t for t in found.tensors if not is_fake(t)])


def _references(item: Any, named_globals: bool) -> list[Any]:
    kind = type(item)
    if kind is SavedSlot:
        return [item.data, item.unpack_hook]
    if kind is FunctionType:
        found = [item.__defaults__, item.__kwdefaults__]
        for cell in item.__closure__ or ():
            with suppress(ValueError):
                found.append(cell.cell_contents)
        if named_globals and role_of(item.__code__.co_filename) is Role.USER:
            found += map(item.__globals__.get, _names(item.__code__))
        return found
    references = item if kind in (list, tuple) else gc.get_referents(item)
    return [each for each in references if gc.is_tracked(each) or type(each) is SavedSlot]


def _names(code: CodeType) -> Iterable[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def family(base: type) -> Iterable[type]:
    """A class and all its subclasses."""
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from family(subclass)
