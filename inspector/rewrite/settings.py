"""The global settings that choose a kernel or its rounding, which a replay must share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import backends

from inspector.capture import internals

Settings = tuple[Any, ...]
_Access = tuple[Callable[[], Any], Callable[[Any], Any]]


def _attribute(owner: object, name: str) -> _Access:
    return partial(getattr, owner, name), partial(setattr, owner, name)


_ACCESS: tuple[_Access, ...] = (
    # The threads' shares decide which elements take the scalar loop, and the order of a sum.
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    (internals.is_mkldnn_enabled, internals.set_mkldnn_enabled),
    _attribute(backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    _attribute(backends.cuda.matmul, "fp32_precision"),
    _attribute(backends.cuda.matmul, "allow_fp16_accumulation"),
    _attribute(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    _attribute(backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
)


def current() -> Settings:
    return tuple([get() for get, _ in _ACCESS])


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    with ExitStack() as undo:
        for (get, put), wanted in zip(_ACCESS, settings, strict=True):
            if (found := get()) != wanted:
                put(wanted)
                undo.callback(put, found)
        yield
