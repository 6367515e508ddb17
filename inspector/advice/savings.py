"""What a rule proposes, and the one calculation of what that frees."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from inspector.advice.facts import SlimRule
from inspector.advice.scene import Hold, Scene, held
from inspector.graph.findings import Effect
from inspector.graph.model import Node, Storage

# What a freed byte is worth, by the time that freeing it costs.
FREE = 1.0
CHEAP = 0.6
COSTLY = 0.07


class Advice(NamedTuple):
    """The words of a suggestion."""

    rule: str
    title: str
    why: str
    code: str
    effect: Effect
    worth: float = FREE
    slim_rule: SlimRule | None = None
    only_on: str | None = None
    formula: str | None = None
    better_formula: str | None = None
    rebuilds: bool = False
    """Backward makes again, all at once, what one site let go of."""
    is_minor: bool = False
    """Not worth reading unless it lowers the peak as well."""


class Rewrite(NamedTuple):
    """The advice, taken at one site."""

    advice: Advice
    node: Node
    """Its line is where the user edits."""
    releases: Sequence[Hold]
    adds: int = 0
    """The bytes of new tensors that it keeps instead."""
    keeps: Sequence[Storage] = ()
    """Existing storages that it keeps, whether or not something else does."""
    involves: Sequence[Node] = ()
    """All the nodes whose lines the edit touches, where there are several."""
    wraps: str | None = None


Rule = Callable[[Scene], Iterable[Rewrite]]


def holds_of(nodes: Iterable[Node]) -> list[Hold]:
    return [(node.id, saved) for node in nodes for saved in held(node)]


def slots_of(rewrite: Rewrite) -> list[tuple[int, str]]:
    return [(node, saved.name) for node, saved in rewrite.releases]


class Ledger:
    """What the graph would keep after the rewrites applied so far."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._let_go: Counter[int] = Counter()
        self._kept: set[int] = set()
        self._emptied: set[tuple[int, str]] = set()

    def is_open(self, rewrite: Rewrite) -> bool:
        """Whether no applied rewrite has dealt with any of its slots."""
        return self._emptied.isdisjoint(slots_of(rewrite))

    def gain(self, rewrites: Sequence[Rewrite]) -> int:
        """The net bytes that these would free together."""
        return sum(self.freed(rewrites).values()) - self.cost(rewrites)

    def freed(self, rewrites: Sequence[Rewrite]) -> dict[int, int]:
        """The sizes, by id, of the storages that every holder would let go of."""
        kept = {storage.id for rewrite in rewrites for storage in rewrite.keeps}
        return {
            storage: self._scene.graph.storages[storage].nbytes
            for storage, count in _releases(rewrites).items()
            if count == self._holds(storage) and storage not in kept and storage not in self._kept
        }

    def cost(self, rewrites: Sequence[Rewrite]) -> int:
        """The bytes that these would keep alive and that nothing keeps now."""
        revived = {
            storage.id: storage.nbytes
            for rewrite in rewrites
            for storage in rewrite.keeps
            if storage.kind == "activation"
            and not self._holds(storage.id)
            and storage.id not in self._kept
        }
        return sum(revived.values()) + sum(rewrite.adds for rewrite in rewrites)

    def apply(self, rewrites: Sequence[Rewrite]) -> None:
        self._let_go.update(_releases(rewrites))
        for rewrite in rewrites:
            self._kept.update(storage.id for storage in rewrite.keeps)
            self._emptied.update(slots_of(rewrite))

    def _holds(self, storage: int) -> int:
        return self._scene.holds.get(storage, 0) - self._let_go.get(storage, 0)


def _releases(rewrites: Sequence[Rewrite]) -> Counter[int]:
    """How many slots let go of each storage. Two rewrites of one slot count once."""
    storages = {
        (node, saved.name): saved.storage.id
        for rewrite in rewrites
        for node, saved in rewrite.releases
        if saved.storage
    }
    return Counter(storages.values())
