"""torch's private functions, and what differs between its versions.

The private attributes of a backward node are read in `slots.py`, those of a compiled region in
`compiled.py`, and temporary patches are all in `patches.py`.
"""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from inspect import unwrap
from typing import Any, TypeVar

import torch
import torch.utils.checkpoint
from torch import Tensor

BackwardNode = Any
"""A `grad_fn`. Their many classes share no base."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

LEAF_NUMBER = 2**64 - 1
"""The sequence number of every node that accumulates a gradient."""

SavedSlot: Any = torch._C._autograd.SavedTensor
FakeTensor = torch._subclasses.FakeTensor
is_fake: Callable[[Tensor], bool] = torch._subclasses.fake_tensor.is_fake

next_sequence_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
"""The number that this thread's next backward node will get."""

unobserved: Any = torch._C.DisableTorchFunction
"""A context in which reading a tensor is seen by no function mode and no tensor subclass."""

undispatched: Any = torch._C._DisableTorchDispatch
"""A context in which ops on plain tensors are real, whatever dispatch mode is on."""

map_tensors = partial(torch.utils._pytree.tree_map_only, Tensor)
"""`map_tensors(function, nest)`"""

MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
CHECKPOINT = unwrap(torch.utils.checkpoint.checkpoint).__code__


def function_modes() -> list[Any]:
    """This thread's torch function modes, outermost first."""
    return torch.overrides._get_current_function_mode_stack()  # type: ignore[no-any-return]


def set_function_modes(modes: Iterable[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def saved_tensor_hooks() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    """The pack and unpack hooks in force."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def can_hook_saved_tensors() -> bool:
    """False inside `torch.func.grad` and its relatives."""
    return torch._C._autograd._saved_tensors_hooks_is_enabled()  # type: ignore[attr-defined,no-any-return]


def is_checkpoint_hook(unpack: object) -> bool:
    return getattr(unpack, "__qualname__", "").startswith("_checkpoint_hook.")


def set_version(tensor: Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def without_transforms(tensor: Tensor) -> Tensor:
    """The tensor beneath the wrappers of `vmap`, `grad` and the like."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


is_autocasting: Callable[[], bool] = torch._C._is_any_autocast_enabled


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def current_sequence_number() -> int:
    """That of the node which is running, or else of the last that this thread made."""
    node = torch._C._current_autograd_node()
    return next_sequence_number() - 1 if node is None else int(node._sequence_nr())


def is_being_compiled() -> bool:
    return torch._guards.CompileContext.try_get() is not None


def never_compiled(function: _Function) -> _Function:
    """For a hook or callback that compiled code may set off: dynamo skips it and all it calls.

    `torch.compiler.disable` would import dynamo, which takes seconds.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def is_profiling() -> bool:
    return torch._C._autograd._profiler_enabled()


def start_memory_profiler() -> None:
    """`torch.profiler` would import dynamo, and log its start and stop in the user's cell."""
    profiler = torch.autograd.profiler.profile(use_kineto=True, profile_memory=True)
    config, activities = profiler.config(), profiler.kineto_activities
    with ExitStack() as undo:
        if "KINETO_LOG_LEVEL" not in os.environ:
            os.environ["KINETO_LOG_LEVEL"] = "6"
            undo.callback(os.environ.pop, "KINETO_LOG_LEVEL")
        torch._C._autograd._prepare_profiler(config, activities)
        torch._C._autograd._enable_profiler(config, activities)


stop_memory_profiler: Callable[[], Any] = torch._C._autograd._disable_profiler


def compile_counters() -> dict[str, int]:
    """Compilations and cache lookups so far in this process. Importing dynamo takes seconds."""
    utils = sys.modules.get("torch._dynamo.utils")

    def count(group: str, name: str) -> int:
        return int(utils.counters.get(group, {}).get(name, 0)) if utils else 0

    return {
        "compilations": count("stats", "unique_graphs"),
        "compile_cache_hits": count("aot_autograd", "autograd_cache_hit")
        + count("inductor", "fxgraph_cache_hit"),
        "compile_cache_misses": count("aot_autograd", "autograd_cache_miss")
        + count("inductor", "fxgraph_cache_miss"),
    }


uncast: Any = torch._C._DisableAutocast
untransformed: Any = torch._C._DisableFuncTorch
push_dispatch_mode: Callable[[Any], None] = torch._C._push_on_torch_dispatch_stack
pop_dispatch_mode: Callable[[], Any] = partial(torch._C._pop_torch_dispatch_stack, None)
count_dispatch_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack
dispatch_keys: Callable[[Tensor], Any] = torch._C._dispatch_keys

lazy_clone: Callable[[Tensor], Tensor] = torch._lazy_clone
is_copy_on_write: Callable[[Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]
assert_on_device: Callable[[Tensor, str], None] = torch._assert_async

backward_keeps_graph: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph
after_backward: Callable[[Callable[[], None]], None] = (
    torch.autograd.Variable._execution_engine.queue_callback
)


def count_tensors_on(storage: torch.UntypedStorage) -> int:
    """How many tensors, seen from Python or not, use this storage."""
    return torch._C._storage_Use_Count(storage._cdata) - 1


def is_transforming() -> bool:
    """Whether ops are being run by torch.func, forward-mode AD or `torch.jit.trace`."""
    return (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


select_convolution_backend: Callable[..., Any] = torch._C._select_conv_backend

# `torch.backends.mkldnn.enabled` cannot be set once torch's test utilities are imported.
is_mkldnn_enabled: Callable[[], bool] = torch._C._get_mkldnn_enabled
set_mkldnn_enabled: Callable[[bool], None] = torch._C._set_mkldnn_enabled
