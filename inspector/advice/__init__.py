"""From a graph to suggestions and problems, one small named rule at a time. Imports no torch."""

from inspector.advice.formulas import formulas
from inspector.advice.problems import CHECKS
from inspector.advice.ranking import rank, together
from inspector.advice.rules import RULES
from inspector.advice.scene import Scene
from inspector.graph.findings import Findings
from inspector.graph.model import Graph


def advise(graph: Graph) -> Findings:
    scene = Scene(graph)
    offers = rank(scene, RULES)
    return Findings(
        suggestions=tuple(offer.suggestion() for offer in offers),
        problems=tuple(problem for check in CHECKS for problem in check(scene)),
        bytes_freed=together(scene, offers),
        formulas=formulas(scene.by_name),
        slim_bytes_freed=together(scene, [offer for offer in offers if offer.advice.slim_rule]),
    )
