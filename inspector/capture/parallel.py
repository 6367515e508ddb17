"""Running a model that is spread over processes, so that its training goes on unharmed."""

from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def keep_apart(module: nn.Module, undo: ExitStack) -> None:
    """Prepare one module, whose attributes `undo` already restores, for a run that is no step."""
    if isinstance(module, DistributedDataParallel):
        _stop_communicating(module)
    for group in _sharded_groups(module):
        if group.is_sharded:
            context, order = module._get_fsdp_state()._state_ctx, group.comm_ctx  # type: ignore[operator]
            marks = len(getattr(order, "post_forward_order", ())), len(group._post_forward_indices)
            undo.callback(_end_iteration, module, group, context.iter_forward_root, *marks)


def gathered_parameters(module: nn.Module) -> dict[int, Tensor]:
    """What stands for each of FSDP's shards during forward, by the shard's id."""
    return {
        id(parameter.sharded_param): parameter._unsharded_param
        for group in _sharded_groups(module)
        for parameter in group.fsdp_params
        if hasattr(parameter, "_unsharded_param")
    }


def _stop_communicating(wrapper: DistributedDataParallel) -> None:
    """With no collective, one rank can inspect while the others do not."""
    vars(wrapper).update(
        require_backward_grad_sync=False,
        require_forward_param_sync=False,
        find_unused_parameters=False,
        static_graph=False,
        _lazy_init_ran=True,
        reducer=SimpleNamespace(_rebuild_buckets=lambda: False),
    )


def _sharded_groups(module: Any) -> list[Any]:
    if not hasattr(type(module), "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None)  # Older versions have at most one.
    return list(filter(None, [state._fsdp_param_group] if groups is None else groups))


def _end_iteration(module: Any, group: Any, root: Any, forwards: int, own_forwards: int) -> None:
    """FSDP expects backward to do this. Weights left gathered would miss the optimizer's step."""
    state = module._get_fsdp_state()
    state._training_state = group._training_state = type(state._training_state).IDLE
    state._state_ctx.iter_forward_root = root
    del getattr(group.comm_ctx, "post_forward_order", [])[forwards:]
    del group._post_forward_indices[own_forwards:]
    group.reshard()
