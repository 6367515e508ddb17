"""From a graph to suggestions and problems, one small named rule at a time. Imports no torch."""

from msgspec.structs import replace

from inspector.advice.formulas import formulas
from inspector.advice.problems import CHECKS
from inspector.advice.problems.earlier_steps import running_sum
from inspector.advice.ranking import Offer, rank, together
from inspector.advice.rules import RULES
from inspector.advice.scene import Scene
from inspector.graph.collector import collector_paused
from inspector.graph.findings import Findings
from inspector.graph.model import Graph


@collector_paused()
def advise(graph: Graph, leftover: Graph | None = None) -> Findings:
    """`leftover` is what the run still holds after its last backward pass."""
    scene = Scene(graph)
    problems = [problem for check in CHECKS for problem in check(scene)]
    if leftover and (total := running_sum(Scene(leftover))):
        problems.append(replace(total, nodes=()))
    offers = rank(scene, RULES)
    by_slim = [offer.by_slim(scene) for offer in offers]
    return Findings(
        suggestions=tuple(map(Offer.suggestion, offers, by_slim)),
        problems=tuple(problems),
        bytes_freed=together(scene, offers),
        formulas=formulas(scene.by_name),
        slim_bytes_freed=together(scene, list(filter(None, by_slim))),
    )
