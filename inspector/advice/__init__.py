"""From a graph to suggestions and problems, one small named rule at a time. Imports no torch."""

from inspector.advice.formulas import formulas
from inspector.advice.problems import CHECKS
from inspector.advice.ranking import Offer, rank, together
from inspector.advice.rules import RULES
from inspector.advice.scene import Scene
from inspector.graph.findings import Findings
from inspector.graph.model import Graph


def advise(graph: Graph) -> Findings:
    scene = Scene(graph)
    offers = rank(scene, RULES)
    by_slim = [offer.by_slim(scene) for offer in offers]
    return Findings(
        suggestions=tuple(map(Offer.suggestion, offers, by_slim)),
        problems=tuple(problem for check in CHECKS for problem in check(scene)),
        bytes_freed=together(scene, offers),
        formulas=formulas(scene.by_name),
        slim_bytes_freed=together(scene, list(filter(None, by_slim))),
    )
