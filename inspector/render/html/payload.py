"""All that the viewer shows, worked out here so that the browser only lays out and reacts."""

import base64
import zlib
from collections import Counter, defaultdict

import msgspec

from inspector.graph.diff import Difference
from inspector.graph.findings import Findings
from inspector.graph.folding import SMALL_GRAPH, Group, flames, opening, role
from inspector.graph.kept import kept
from inspector.graph.model import Graph, Moment, Source
from inspector.render.html.packing import (
    Json,
    Sources,
    pack_groups,
    pack_nodes,
    pack_storages,
    preorder,
)
from inspector.render.html.view import View
from inspector.render.summary import summarize, summarize_difference

_FIRST_BOXES = 12
"""About as many as fit the pane at a size that can be read."""
_TINY_GRAPH = 16
"""Up to this many nodes, there is room for views and parameters too."""
_MAX_MOMENTS = 800


def payload(
    graph: Graph, root: Group, findings: Findings, view: View, difference: Difference | None
) -> str:
    """Compressed JSON in base64, which is safe in any HTML context. `root` is `fold(graph)`."""
    sources = Sources()
    data = {
        "pane": view.opening_pane(graph, difference),
        "node": view.selected_node(graph),
        "showAll": len(graph.nodes) <= _TINY_GRAPH,
        "summary": summarize(graph, findings),
        "environment": graph.environment,
        "roots": graph.roots,
        **pack_nodes(graph, sources),
        **pack_storages(graph, sources),
        **pack_groups(root),
        **_folds(graph, root),
        **_findings(findings, sources),
        "lines": _lines(graph, sources),
        "timeline": _thinned(graph.timeline),
        "simulated": graph.origin == "estimate",
        "difference": difference and _difference(difference, sources),
        "sources": sources.table,
    }
    return base64.b64encode(zlib.compress(msgspec.json.encode(data))).decode()


def _folds(graph: Graph, root: Group) -> Json:
    numbers = {id(group): number for number, (group, _, _) in enumerate(preorder(root))}
    is_small = len(graph.nodes) <= SMALL_GRAPH
    limit, frame = (SMALL_GRAPH, 0) if is_small else (_FIRST_BOXES, 1)
    opened = opening(root, limit, lambda node: role(graph.nodes[node]) in ("op", "leaf"), frame)
    return {
        "open": [numbers[id(group)] for group in opened],
        "flames": [
            {
                **msgspec.structs.asdict(flame),
                "example": {"kind": "group", "id": numbers[id(flame.example)]}
                if isinstance(flame.example, Group)
                else {"kind": "node", "id": flame.example},
            }
            for flame in flames(graph, root)
        ],
    }


def _findings(findings: Findings, sources: Sources) -> Json:
    fields = msgspec.structs.asdict
    return {
        "suggestions": [
            {**fields(it), "source": sources(it.source)} for it in findings.suggestions
        ],
        "problems": [
            {**fields(it), "sources": list(map(sources, it.sources))} for it in findings.problems
        ],
        "formulas": findings.formulas,
    }


def _lines(graph: Graph, sources: Sources) -> list[Json]:
    """The user's lines, costliest first, each followed by the library lines that it led to."""
    by_caller: dict[Source | None, Counter[Source | None]] = defaultdict(Counter)
    for row in kept(graph):
        by_caller[row.source and (row.source.caller or row.source)][row.source] += row.tensor.nbytes
    lines = []
    for own, below in sorted(by_caller.items(), key=lambda item: -item[1].total()):
        lines.append({"source": sources(own), "nbytes": below.total(), "library": False})
        lines += (
            {"source": sources(source), "nbytes": nbytes, "library": True}
            for source, nbytes in below.most_common()
            if source != own
        )
    return lines


def _thinned(timeline: tuple[Moment, ...]) -> list[Moment]:
    """The fullest moment of each stretch, so that the peak is always among them."""
    stride = len(timeline) // _MAX_MOMENTS + 1
    stretches = (timeline[start : start + stride] for start in range(0, len(timeline), stride))
    return [max(stretch, key=lambda moment: moment.nbytes) for stretch in stretches]


def _difference(difference: Difference, sources: Sources) -> Json:
    return {
        "summary": summarize_difference(difference),
        "delta": difference.delta_bytes,
        "changes": [
            {
                **msgspec.structs.asdict(change),
                "source": sources(change.source),
                "kind": change.kind,
                "delta": change.delta_bytes,
            }
            for change in difference.changes
        ],
        "byModule": list(difference.by_module.items()),
        "byOp": list(difference.by_op.items()),
        "byLine": [(sources(source), delta) for source, delta in difference.by_line.items()],
    }
