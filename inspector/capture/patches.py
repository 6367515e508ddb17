"""Every temporary change to torch, and the function mode that needs them.

A plain `TorchFunctionMode` changes what it watches: `torch.compile` recompiles, and the
transformer layers leave their fused path. A `QuietMode` hides from both. The patches stand only
while such a mode is entered, and a thread with no such mode passes straight through them.
"""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from inspector.capture import internals

_has_torch_function: Any = torch.overrides.has_torch_function


class QuietMode(TorchFunctionMode):
    """A function mode that the code under it cannot tell is there."""

    def __enter__(self) -> Any:
        _patches.acquire()
        _thread.modes.append(self)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        # By identity: the code under the mode may have left a mode of its own on top.
        internals.set_function_modes([m for m in internals.function_modes() if m is not self])
        _thread.modes.remove(self)
        _patches.release()

    def enter_compiled(self, caller: FrameType) -> None:
        """Compiled code is about to run, with this mode off."""

    def leave_compiled(self) -> None:
        """The compiled code has returned or raised."""

    def before_backward(self, roots: tuple[Any, ...], accumulates: bool) -> None:
        """A backward pass that is no part of a forward pass is about to start."""

    def catch_up(self) -> None:
        """A graph is about to be read."""


def catch_up() -> None:
    for mode in _thread.modes:
        mode.catch_up()


class _Region(NamedTuple):
    """The outermost compiled call that a thread is in."""

    frame: FrameType
    modes: list[Any]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.modes: list[QuietMode] = []
        self.region: _Region | None = None


class _Patches:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.users = 0
        self.regions = 0
        self.originals: dict[tuple[Any, str], Any] = {}

    def acquire(self) -> None:
        with self.lock:
            self.users += 1
            self.install()

    def release(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for (owner, name), original in self.originals.items():
                    setattr(owner, name, original)
                self.originals.clear()
            self._hide_modes()

    def install(self) -> None:
        with self.lock:
            if not self.users:
                return
            if eval_frame := sys.modules.get("torch._dynamo.eval_frame"):
                self._wrap(eval_frame, "_maybe_set_eval_frame", _lifting_modes)
                # A compiled training step may call backward, and must not trace the wrapper.
                self._wrap(torch.autograd, "_engine_run_backward", _announcing, untraced=True)
            else:
                self._wrap(torch, "compile", _patching_dynamo)
                self._wrap(torch.autograd, "_engine_run_backward", _announcing)
            self._hide_modes()

    def count_region(self, change: int) -> None:
        with self.lock:
            self.regions += change
            self._hide_modes()

    def _wrap(
        self, owner: Any, name: str, wrap: Callable[[Any], Any], untraced: bool = False
    ) -> None:
        wrapper = wrap(self.originals.setdefault((owner, name), getattr(owner, name)))
        setattr(owner, name, torch.compiler.disable(wrapper) if untraced else wrapper)

    def _hide_modes(self) -> None:
        # Compiled code guards on the identity of this function, so it must find the original.
        hide = self.users and not self.regions
        has_function: Any = _has_other_function if hide else _has_torch_function
        torch.overrides.has_torch_function = has_function


_thread = _Thread()
_patches = _Patches()


def _lift_quiet_modes() -> list[Any]:
    modes = internals.function_modes()
    internals.set_function_modes([mode for mode in modes if not isinstance(mode, QuietMode)])
    return modes


def _has_other_function(operands: Any) -> bool:
    """torch's layers ask this to choose a path. Any other caller asks in order to dispatch."""
    if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.nn.modules."):
        return bool(_has_torch_function(operands))
    modes = _lift_quiet_modes()
    try:
        return bool(_has_torch_function(operands))
    finally:
        internals.set_function_modes(modes)


def _lifting_modes(set_eval_frame: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A compiled function's wrapper calls this twice from one frame: going in and coming out."""

    def switch(callback: Any) -> Any:
        caller, region = sys._getframe(1), _thread.region
        if region is None and callback is not None and caller.f_code.co_name == "compile_wrapper":
            for mode in internals.function_modes():
                if isinstance(mode, QuietMode):
                    mode.enter_compiled(caller)
            _thread.region = _Region(caller, _lift_quiet_modes())
            _patches.count_region(+1)
        elif region is not None and region.frame is caller:
            _thread.region = None
            _patches.count_region(-1)
            for mode in reversed(region.modes):
                if isinstance(mode, QuietMode):
                    mode.leave_compiled()
            internals.set_function_modes(region.modes)
        # Last, or dynamo would compile the code above.
        return set_eval_frame(callback)

    return switch


def _patching_dynamo(compile_: Callable[..., Any]) -> Callable[..., Any]:
    """Importing dynamo takes seconds, so it is patched only once the user has imported it."""

    @functools.wraps(compile_)
    def compile_and_patch(*args: Any, **kwargs: Any) -> Any:
        import torch._dynamo  # noqa: F401

        _patches.install()
        return compile_(*args, **kwargs)

    return compile_and_patch


def _announcing(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    def announce_and_run(
        roots: tuple[Any, ...], grads: Any, retain: bool, create: bool, *args: Any, **kwargs: Any
    ) -> Any:
        accumulates = bool(kwargs.get("accumulate_grad"))
        is_nested = internals.is_in_backward() or internals.is_being_compiled()
        if (accumulates or not create) and not is_nested:
            for mode in _thread.modes:
                mode.before_backward(roots, accumulates)
        modes = _lift_quiet_modes()
        try:
            return run_backward(roots, grads, retain, create, *args, **kwargs)
        finally:
            internals.set_function_modes(modes)

    return announce_and_run
