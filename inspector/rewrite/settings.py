"""The global settings that choose a kernel or its rounding, which a replay must share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Thread
from typing import Any

import torch
from torch import backends

from inspector.capture import internals

Settings = tuple[str, tuple[Any, ...]]
"""A type of device, and the value of each setting that its kernels read."""
_Access = tuple[Callable[[], Any], Callable[[Any], Any]]


def _attribute(owner: object, name: str) -> _Access:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _set_own_threads(count: int) -> None:
    """torch also hands the count to every thread that starts later, so another puts that back."""
    inherited: list[int] = []
    _on_a_new_thread(lambda: inherited.append(torch.get_num_threads()))
    torch.set_num_threads(count)
    _on_a_new_thread(lambda: torch.set_num_threads(*inherited))


def _on_a_new_thread(action: Callable[[], None]) -> None:
    thread = Thread(target=action)
    thread.start()
    thread.join()


_ACCESS: dict[str, tuple[_Access, ...]] = {
    "cpu": (
        (torch.get_default_dtype, torch.set_default_dtype),
        # The threads' shares decide which elements take the scalar loop, and the order of a sum.
        (torch.get_num_threads, _set_own_threads),
        (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        (internals.is_mkldnn_enabled, internals.set_mkldnn_enabled),
        _attribute(backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    ),
    "cuda": (
        (torch.get_default_dtype, torch.set_default_dtype),
        _attribute(backends.cuda.matmul, "fp32_precision"),
        _attribute(backends.cuda.matmul, "allow_fp16_accumulation"),
        _attribute(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        _attribute(backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    ),
}


def current(device: torch.device) -> Settings:
    return device.type, tuple([get() for get, _ in _ACCESS[device.type]])


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    device, values = settings
    with ExitStack() as undo:
        for (get, put), wanted in zip(_ACCESS[device], values, strict=True):
            if (found := get()) != wanted:
                put(wanted)
                undo.callback(put, found)
        yield
