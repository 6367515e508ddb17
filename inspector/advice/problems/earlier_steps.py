"""A graph that reaches into earlier steps: a running loss, or a state that was not detached."""

from collections.abc import Iterator

from inspector.advice.scene import LEAF, Scene, held, numel
from inspector.advice.wording import at, sources
from inspector.graph.findings import Problem
from inspector.graph.model import Node
from inspector.graph.sizes import format_bytes
from inspector.graph.totals import is_cost

_KIND = "earlier-steps"
_FEWEST_PASSES = 4
"""A sum of two or three passes is usually one loss: real and fake, or several views."""


def earlier_steps(scene: Scene) -> Iterator[Problem]:
    if problem := running_sum(scene) or _after_backward(scene) or _carried_over(scene):
        yield problem


def running_sum(scene: Scene) -> Problem | None:
    """A sum of scalars that share parameters and nothing else."""
    owners: dict[int, int] = {}
    for adders, terms in _sums(scene):
        passes = [_pass(scene, term, owners) for term in terms]
        complete = [found for found in passes if found]
        if len(complete) < max(_FEWEST_PASSES, len(terms) - 1):
            continue
        if not set.intersection(*(_parameters(scene, nodes) for nodes in complete)):
            continue
        nodes = [node for found in complete for node in found]
        line = adders[len(adders) // 2].source
        if any(_is_freed(node) for node in nodes):
            cost = (
                f"Backward has freed their tensors, but {len(nodes):,} nodes stay, more each step."
            )
            cure = "Add loss.detach() to the total."
        elif scene.graph.at_backward:
            continue  # It is the loss itself.
        else:
            cost = f"All their {len(nodes):,} nodes stay, with {_kept(nodes)} of saved tensors."
            cure = (
                "If it is only logged, add loss.detach() to it. If it is the loss,"
                " backward on each term keeps one graph at a time."
            )
        message = f"The sum{at(line)} joins the graphs of {len(complete)} forward passes."
        ids = tuple(node.id for node in adders)
        return Problem(_KIND, f"{message} {cost} {cure}", sources(line), ids)
    return None


def _sums(scene: Scene) -> Iterator[tuple[list[Node], list[Node]]]:
    """The additions and the terms of each sum of scalars."""
    candidates = scene.named(["AddBackward0", "StackBackward0"])
    joins = {n.id: n for n in candidates if all(numel(p) == 1 for p in scene.parents(n))}
    for last in reversed(list(joins.values())):
        adders, terms, pending = [], [], [last] if last.id in joins else []
        while pending:
            node = pending.pop()
            if joins.pop(node.id, None):
                adders.append(node)
                pending += scene.parents(node)
            else:
                terms.append(node)
        if len(terms) >= _FEWEST_PASSES:
            yield adders, terms


def _pass(scene: Scene, term: Node, owners: dict[int, int]) -> list[Node]:
    """The nodes behind a term. Empty if another term has some of them, as in a recurrence."""
    nodes, pending, is_own = [], [term], True
    while pending:
        node = pending.pop()
        if _leaf(scene, node):
            continue
        if node.id in owners:
            is_own &= owners[node.id] == term.id
        else:
            owners[node.id] = term.id
            nodes.append(node)
            pending += scene.parents(node)
    return nodes if is_own else []


def _after_backward(scene: Scene) -> Problem | None:
    """New work on top of nodes that a backward pass has already emptied."""
    if not any(map(_is_freed, scene.nodes)):
        return None
    newest_freed: dict[int | None, int] = {}
    newest_live: dict[int | None, int] = {}
    for node in scene.nodes:
        is_live = any(held(node))
        for newest, is_one in ((newest_freed, _is_freed(node)), (newest_live, is_live)):
            inherited = (newest.get(edge, -1) for edge in node.inputs)
            newest[node.id] = node.id if is_one else max(inherited, default=-1)
        if newest_live[node.id] > newest_freed[node.id] >= 0:
            return _state(node, "whose backward has already run, so this one will raise an error")
    return None


def _carried_over(scene: Scene) -> Problem | None:
    """History from before the run that used the same parameters, unlike an encoder's output."""
    if not any(node.earlier for node in scene.nodes):
        return None
    leaves = [
        scene.users(leaf) for leaf in scene.named([LEAF]) if scene.result(leaf).kind == "parameter"
    ]
    now = [users for users in leaves if not users[-1].earlier]
    repeated = [users for users in now if users[0].earlier and users[0].name == users[-1].name]
    if 2 * len(repeated) <= len(now):
        return None
    old = [node for node in scene.nodes if node.earlier]
    joins = (user for node in reversed(old) for user in scene.users(node) if not user.earlier)
    consequence = f"and keeps its {len(old):,} nodes and all that they saved"
    return next((_state(join, consequence) for join in joins), None)


def _state(join: Node, consequence: str) -> Problem:
    message = (
        f"{join.name}{at(join.source)} takes a tensor from an earlier step, {consequence}."
        " Call detach() on the state or total that is carried from step to step."
    )
    return Problem(_KIND, message, sources(join.source), (join.id,))


def _is_freed(node: Node) -> bool:
    return any(saved.state == "freed" for saved in node.saved)


def _leaf(scene: Scene, node: Node) -> Node | None:
    """The leaf that this is, or is a view or a cast of. Autocast shares casts between passes."""
    node = scene.origin(node.id)
    if node.name == "ToCopyBackward0":
        node = scene.origin(scene.parents(node)[0].id)
    return node if node.name == LEAF else None


def _parameters(scene: Scene, nodes: list[Node]) -> set[int]:
    leaves = (_leaf(scene, parent) for node in nodes for parent in scene.parents(node))
    return {leaf.id for leaf in leaves if leaf and scene.result(leaf).kind == "parameter"}


def _kept(nodes: list[Node]) -> str:
    storages = (saved.storage for node in nodes for saved in node.saved)
    return format_bytes(sum({s.id: s.nbytes for s in storages if s and is_cost(s)}.values()))
