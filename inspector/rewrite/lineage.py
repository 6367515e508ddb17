"""Which nodes keep which others alive, by sequence number."""

from collections.abc import Collection

from inspector.capture.internals import BackwardNode

_FARTHEST = 256
_MOST_NODES = 100_000


class Lineage:
    def __init__(self) -> None:
        self._parents: dict[int, list[int]] = {}

    def add(self, numbers: range, roots: list[BackwardNode]) -> list[BackwardNode]:
        """Note and return the nodes with these numbers that lead to `roots`, oldest first."""
        if len(self._parents) > _MOST_NODES:
            self._parents.clear()
        found: dict[int, BackwardNode] = {}
        while roots:
            node = roots.pop()
            number = node._sequence_nr()
            # A node with no edges accumulates a gradient, and has no number of its own.
            if number in numbers and number not in self._parents and (edges := node.next_functions):
                parents = [parent for parent, _ in edges if parent is not None]
                self._parents[number] = [parent._sequence_nr() for parent in parents]
                found[number] = node
                roots += parents
        return [found[number] for number in sorted(found)]

    def keeps_alive(self, node: int, others: Collection[int]) -> bool:
        """Whether `node` is among `others`, oldest first, or descends from one. In doubt, no."""
        queue, seen, oldest = [node], {node}, next(iter(others), node)
        for number in queue:
            if number in others:
                return True
            if len(seen) < _FARTHEST and number > oldest:
                parents = set(self._parents.get(number, ())) - seen
                seen |= parents
                queue += parents
        return False
