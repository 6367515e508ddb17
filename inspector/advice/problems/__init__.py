"""The checks for what will fail, leak or silently not train. Each yields `Problem`s."""

from collections.abc import Callable, Iterable

from inspector.advice.problems.earlier_steps import earlier_steps
from inspector.advice.problems.idle_checkpointing import idle_checkpointing
from inspector.advice.problems.leaks import hook_cycle, parked_on_ctx
from inspector.advice.problems.overwritten import overwritten, overwritten_unchecked
from inspector.advice.problems.unreached import unreached_parameters
from inspector.advice.scene import Scene
from inspector.graph.findings import Problem

CHECKS: tuple[Callable[[Scene], Iterable[Problem]], ...] = (
    overwritten,
    overwritten_unchecked,
    earlier_steps,
    unreached_parameters,
    idle_checkpointing,
    hook_cycle,
    parked_on_ctx,
)
"""The gravest first."""
