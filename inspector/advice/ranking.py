"""From the rules' rewrites to a short list: only what pays, repeats as one, the best first."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, KeysView, Sequence
from typing import NamedTuple

from inspector.advice.savings import FREE, Advice, Ledger, Rewrite, Rule
from inspector.advice.scene import Scene
from inspector.advice.slim_share import slim_share
from inspector.advice.wording import places
from inspector.graph.findings import Suggestion
from inspector.graph.model import Node
from inspector.graph.totals import activation_bytes

_ALIKE = 0.7
"""A suggestion is a near-duplicate if another frees this share of its bytes."""
_SAME_PEAK = "Backward rebuilds it before it has freed much else, so the peak may not fall."
_BY_EFFECT = {"identical": 1.0, "rounding": 0.95, "changes-training": 0.1}


class Offer(NamedTuple):
    advice: Advice
    rewrites: list[Rewrite]
    """Those of the edit that frees most come first."""
    nbytes: int

    @property
    def rate(self) -> float:
        """What each byte that it frees is worth."""
        return self.advice.worth * _BY_EFFECT[self.advice.effect]

    def by_slim(self, scene: Scene) -> "Offer | None":
        """The part that `inspector.slim` applies, if that is most of it."""
        shares = list(map(slim_share, self.rewrites)) if self.advice.slim_rule else []
        nbytes = Ledger(scene).gain(shares)
        return Offer(self.advice, shares, nbytes) if 2 * nbytes >= self.nbytes else None

    def suggestion(self, by_slim: "Offer | None") -> Suggestion:
        advice, rewrites, nbytes = self
        in_order = sorted(rewrites, key=lambda rewrite: rewrite.node.id)
        wraps = tuple(dict.fromkeys(rewrite.wraps for rewrite in in_order if rewrite.wraps))
        involved = [node for rewrite in in_order for node in rewrite.involves or [rewrite.node]]
        return Suggestion(
            rule=advice.rule,
            title=advice.title,
            why=advice.why,
            bytes_freed=nbytes,
            effect=advice.effect,
            code=places(involved) + advice.code.strip(),
            nodes=tuple(sorted({node for rewrite in rewrites for node, _ in rewrite.releases})),
            source=rewrites[0].node.source,
            formula=advice.formula,
            better_formula=advice.better_formula,
            only_on=advice.only_on,
            slim_rule=advice.slim_rule if by_slim else None,
            slim_bytes_freed=by_slim.nbytes if by_slim else 0,
            wraps=wraps,
        )


def rank(scene: Scene, rules: Iterable[Sequence[Rule]]) -> list[Offer]:
    total = activation_bytes(scene.graph)
    offers = [
        offer
        for alternatives in rules
        for offer in _offers(scene, alternatives)
        if offer.nbytes >= total * _least_share(offer.advice)
    ]
    return _distinct(scene, sorted(offers, key=lambda offer: -offer.nbytes * offer.rate))


def _least_share(advice: Advice) -> float:
    """Of the activation bytes, how much makes a suggestion worth reading."""
    if advice.rule == "shape-only":
        return 0  # A defect at any size.
    return 0.0025 if advice.worth == FREE else 0.02


def _offers(scene: Scene, alternatives: Sequence[Rule]) -> Iterator[Offer]:
    """Each slot goes to the first of the alternatives that makes it pay."""
    taken = Ledger(scene)
    for rule in alternatives:
        edits: dict[Advice, dict[Hashable, list[Rewrite]]] = defaultdict(lambda: defaultdict(list))
        for rewrite in filter(taken.is_open, rule(scene)):
            # Repeats differ at most in their explanation. That of the largest stands for all.
            repeats = edits[rewrite.advice._replace(why="", is_minor=False)]
            repeats[rewrite.wraps or _edit(scene, rewrite.node)].append(rewrite)
        for repeats in edits.values():
            rewrites = _paying(Ledger(scene), list(repeats.values()))
            if (nbytes := Ledger(scene).gain(rewrites)) <= 0:
                continue
            advice = rewrites[0].advice
            if advice.rebuilds and not _lowers_peak(scene, rewrites, nbytes):
                if advice.is_minor:
                    continue
                advice = advice._replace(why=f"{advice.why} {_SAME_PEAK}", worth=advice.worth / 2)
            taken.apply(rewrites)
            yield Offer(advice, rewrites, nbytes)


def _lowers_peak(scene: Scene, rewrites: list[Rewrite], nbytes: int) -> bool:
    """Whether much is gone by the time that backward rebuilds the last site."""
    last = max(rewrites, key=lambda rewrite: rewrite.node.id)
    later = scene.charged_after(max(node for node, _ in last.releases))
    return nbytes - Ledger(scene).gain([last]) + later >= nbytes / 4


def _distinct(scene: Scene, offers: list[Offer]) -> list[Offer]:
    """Without those that cost time to free mostly what a better and no slower one frees."""
    distinct: list[tuple[Offer, KeysView[int]]] = []
    for offer in offers:
        freed = Ledger(scene).freed(offer.rewrites)
        if offer.advice.worth == FREE or not any(
            better.rate >= offer.advice.worth
            and sum(freed[s] for s in freed.keys() & covered) >= _ALIKE * offer.nbytes
            for better, covered in distinct
        ):
            distinct.append((offer, freed.keys()))
    return [offer for offer, _ in distinct]


def _edit(scene: Scene, node: Node) -> Hashable:
    """What the user changes to rewrite this node. All the nodes that it leads to change with it."""
    call = scene.call(node)
    if call is None or node.source is None:
        return node.id
    visit = None if call.module_call is None else scene.graph.module_calls[call.module_call]
    # One of torch's own layers has no line of its own, and is swapped instance by instance.
    is_layer = visit is not None and visit.source == node.source
    return node.source, node.module if is_layer else None


def _paying(ledger: Ledger, edits: list[list[Rewrite]]) -> list[Rewrite]:
    """The edits that help free more than they add. Two may pay only together."""
    freed = ledger.freed([rewrite for edit in edits for rewrite in edit])
    gains = []
    for edit in edits:
        storages = {s.storage.id for rewrite in edit for _, s in rewrite.releases if s.storage}
        gains.append(sum(freed.get(storage, 0) for storage in storages) - ledger.cost(edit))
    order = sorted(range(len(edits)), key=lambda index: -gains[index])
    return [rewrite for index in order if gains[index] > 0 for rewrite in edits[index]]


def together(scene: Scene, offers: list[Offer]) -> int:
    """The gain of one plan that can be carried out: the largest first, each slot rewritten once."""
    ledger, total = Ledger(scene), 0
    for offer in sorted(offers, key=lambda offer: -offer.nbytes):
        rewrites = list(filter(ledger.is_open, offer.rewrites))
        if offer.advice.effect != "changes-training" and (gain := ledger.gain(rewrites)) > 0:
            ledger.apply(rewrites)
            total += gain
    return total
