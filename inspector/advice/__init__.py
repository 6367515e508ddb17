"""From a graph to suggestions and problems, one small named rule at a time. Imports no torch."""

from inspector.advice.formulas import formulas
from inspector.advice.problems import CHECKS
from inspector.advice.ranking import rank
from inspector.advice.rules import RULES
from inspector.advice.scene import Scene
from inspector.graph.findings import Findings
from inspector.graph.model import Graph


def advise(graph: Graph) -> Findings:
    scene = Scene(graph)
    suggestions, bytes_freed = rank(scene, RULES)
    problems = tuple(problem for check in CHECKS for problem in check(scene))
    return Findings(suggestions, problems, bytes_freed, formulas(scene.by_name))
