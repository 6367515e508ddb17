"""Chains of cheap ops, which keep results that are quicker to compute again than to store."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby

from inspector.advice import facts
from inspector.advice.regions import PRODUCT_OPS, recompute_code, recomputing
from inspector.advice.savings import CHEAP, Advice, Ledger, Rewrite
from inspector.advice.scene import Scene, numel
from inspector.advice.wording import listed
from inspector.graph.model import Node

_STATISTICS = frozenset("linalg_vector_norm mean norm std sum var".split())
_CHEAP = facts.CHEAP_OPS | _STATISTICS | {"cat", "glu", "stack"}
_LONGEST = 32
"""Backward rebuilds a chain all at once, so a longer one is cut up or the peak would stay."""
_MOST_STARTS = 4

Step = list[Node]


def recompute(scene: Scene) -> Iterator[Rewrite]:
    ledger = Ledger(scene)
    claimed: set[int] = set()
    for steps in _chains(scene):
        product = _product_after(scene, steps[-1][-1])
        if product and product[0].id in claimed:
            product = []
        options = list(_options(scene, steps, product))
        if options:
            best = max(options, key=lambda option: ledger.gain([option]))
            claimed.update(node.id for node in best.involves)
            yield best


def _chains(scene: Scene) -> Iterator[list[Step]]:
    """Groups of cheap calls whose results go nowhere but to the last of them."""
    chains: list[list[Node]] = []
    chain_of: dict[int, list[Node]] = {}
    for node in reversed(scene.nodes):
        if not _is_cheap(scene, node):
            continue
        users = scene.users(node)
        chain = chain_of.get(users[0].id) if users else None
        if (
            chain is None
            or any(chain_of.get(user.id) is not chain for user in users)
            or (len(chain) >= _LONGEST and node is scene.step(node)[-1])
        ):
            chains.append(chain := [])
        chain.append(node)
        chain_of[node.id] = chain
    for chain in reversed(chains):
        yield [list(step) for _, step in groupby(chain[::-1], lambda n: scene.step(n)[0].id)]


def _is_cheap(scene: Scene, node: Node) -> bool:
    if scene.op(node) in _CHEAP:
        # With no calls to tell, a saved tensor with no history may be a dropout mask.
        return node.call is not None or not any(
            saved.storage and saved.storage.kind == "unknown" and numel(saved) > 1
            for saved in node.saved
        )
    return all(member.name in facts.VIEW_NODES for member in scene.step(node))


def _product_after(scene: Scene, end: Node) -> list[Node]:
    """The matmul or convolution that keeps the chain's result, if nothing else uses that."""
    user = scene.sole_user(end)
    return scene.step(user) if user and scene.op(user) in PRODUCT_OPS else []


def _options(scene: Scene, steps: list[Step], product: list[Node]) -> Iterator[Rewrite]:
    """The chain with and without the calls at either end that keep nothing themselves."""
    keeping = [index for index, step in enumerate(steps) if _kept_sizes(scene, step)]
    endings: list[tuple[int, Step]] = [(keeping[-1] + 1, [])] if keeping else []
    if _kept_sizes(scene, product):
        endings.append((len(steps), product))
    latest_start = keeping[0] if keeping else len(steps) - 1
    sizes = _kept_sizes(scene, [node for step in steps for node in step]).values()
    largest = max(sizes, default=0)
    is_minor = sum(4 * size >= largest for size in sizes) < 2
    for end, tail in endings:
        for start in range(latest_start, -1, -1)[:_MOST_STARTS]:
            nodes = [node for step in steps[start:end] for node in step]
            work = [node for node in nodes if node.name not in facts.VIEW_NODES]
            if work:
                ops = tuple(dict.fromkeys(map(scene.op, work)))
                advice = _advice(ops, scene.op(tail[0]) if tail else None, is_minor)
                if rewrite := recomputing(scene, advice, work[-1], nodes + tail):
                    yield rewrite


def _kept_sizes(scene: Scene, nodes: list[Node]) -> dict[int, int]:
    return {
        saved.storage.id: saved.storage.nbytes
        for node in nodes
        for saved in node.saved
        # A Python number is saved as a tensor with no dimensions.
        if saved.storage and saved.storage.id in scene.holds and saved.shape
    }


@cache
def _advice(ops: tuple[str, ...], product: str | None, is_minor: bool) -> Advice:
    is_norm = not _STATISTICS.isdisjoint(ops) and not {"rsqrt", "sqrt"}.isdisjoint(ops)
    chain = "the hand-written norm" if is_norm else listed(ops)
    call = f"{ops[0]}(x)" if len(ops) == 1 else "the_lines_above(x)"
    if product is None:
        title, why = (
            f"Recompute {chain}",
            f"Backward keeps intermediate results of {listed(ops, 8)}",
        )
    else:
        title, call = f"Recompute {chain} before {product}", f"{product}({call})"
        why = f"Backward keeps what {listed(ops, 8)} made on the way to {product}"
    return Advice(
        "recompute",
        title,
        f"{why}, though that takes little time to compute again."
        + (f" The {product} itself does not run twice." if product else ""),
        recompute_code(f"y = recompute(lambda x: {call}, x)"),
        "identical",
        CHEAP,
        slim_rule="recompute",
        rebuilds=True,
        is_minor=is_minor,
    )
