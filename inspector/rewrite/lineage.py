"""Which nodes keep which others alive, by sequence number."""

from collections.abc import Collection

from inspector.capture.freeing import add_relay
from inspector.capture.internals import BackwardNode, next_sequence_number

_FARTHEST = 256
_MOST_NODES = 100_000


class Lineage:
    def __init__(self) -> None:
        self._parents: dict[int, list[int]] = {}
        self._start = next_sequence_number()

    def add(self, first: int, roots: list[BackwardNode]) -> list[BackwardNode]:
        """Note the nodes behind `roots`, and return those from number `first` on, oldest first.

        Nodes of earlier calls that were passed over are noted too, so that no long run of nodes
        is left touched and without a relay.
        """
        if len(self._parents) > _MOST_NODES:
            self._parents, self._start = {}, first
        numbers = range(self._start, next_sequence_number())
        found: dict[int, BackwardNode] = {}
        while roots:
            node = roots.pop()
            number = node._sequence_nr()
            if number in numbers and number not in self._parents:
                parents = [parent for parent, _ in node.next_functions if parent is not None]
                self._parents[number] = [parent._sequence_nr() for parent in parents]
                add_relay(node, number, self._parents[number])
                found[number] = node
                roots += parents
        return [found[number] for number in sorted(found) if number >= first]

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
