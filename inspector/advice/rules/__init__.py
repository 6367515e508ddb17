"""The rules. Each takes a `Scene` and yields the rewrites that it can see, paying or not."""

from inspector.advice.rules.attention import attention
from inspector.advice.rules.broadcast_copy import broadcast_copy
from inspector.advice.rules.checkpoint import checkpoint_blocks, checkpoint_segments
from inspector.advice.rules.dropout_mask import dropout_mask
from inspector.advice.rules.frozen_input import frozen_input
from inspector.advice.rules.fused_op import fused_op
from inspector.advice.rules.hidden_copy import hidden_copy
from inspector.advice.rules.logits import logits
from inspector.advice.rules.pinned_view import pinned_view
from inspector.advice.rules.pool_first import pool_first
from inspector.advice.rules.pool_indices import pool_indices
from inspector.advice.rules.recompute import recompute
from inspector.advice.rules.relu_mask import relu_mask
from inspector.advice.rules.repeated_cast import frozen_cast, repeated_cast
from inspector.advice.rules.shape_only import shape_only
from inspector.advice.savings import Rule

RULES: tuple[tuple[Rule, ...], ...] = (
    (shape_only,),
    (frozen_input,),
    (dropout_mask,),
    (pool_indices,),
    (pool_first, relu_mask),
    (pinned_view,),
    (repeated_cast, frozen_cast, broadcast_copy, fused_op, hidden_copy, recompute),
    (attention,),
    (logits,),
    (checkpoint_blocks, checkpoint_segments),
)
"""The rules in one tuple are alternatives, the best first: a slot is offered only one of them."""
