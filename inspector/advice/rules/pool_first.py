"""A ReLU before a max pool. Both keep the large tensor, so neither can free it alone."""

from collections.abc import Iterator
from functools import cache

from inspector.advice import facts
from inspector.advice.rules.shape_only import keep_shape_code, unread
from inspector.advice.savings import Advice, Rewrite, holds_of
from inspector.advice.scene import Scene


def pool_first(scene: Scene) -> Iterator[Rewrite]:
    for relu in scene.named(["ReluBackward0"]):
        pool = scene.sole_user(relu)
        if (
            pool is None
            or pool.name not in facts.MAX_POOLS
            or not unread(pool)
            or scene.op(relu) != "relu"
        ):
            continue
        # Where all are negative the winner changes, which shows if the indices are returned.
        call, pooled = scene.call(pool), scene.result(pool)
        if call is None or (len(call.outputs) == 1 and pooled.id not in scene.last_writes):
            releases = holds_of([relu]) + unread(pool)
            yield Rewrite(_advice(pool.name), pool, releases, 0, [pooled], [relu, pool])


@cache
def _advice(node_name: str) -> Advice:
    return Advice(
        "pool-first",
        "Move the ReLU after the max pool",
        "The pool needs only its input's shape, but the ReLU keeps the same tensor. The two ops"
        " commute, and after the pool the ReLU keeps only the small result.",
        keep_shape_code(node_name, "pool")
        + '''

def pool_then_relu(pool, x):
    """Use in place of pool(relu(x))."""
    return shape_only_pool(pool(x)).relu()
''',
        "identical",
    )
