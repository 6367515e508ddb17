"""The viewer as a widget. It only carries state; `viewer/src/widget.js` is its other half."""

from typing import Any

import anywidget
import traitlets

from inspector.errors import InspectorError
from inspector.graph.diff import Difference
from inspector.graph.findings import Problem, Suggestion
from inspector.graph.model import Node, Source, Storage
from inspector.render.html import asset
from inspector.report import Report

Pick = dict[str, Any]
"""A selection as the browser words it."""


class Viewer(anywidget.AnyWidget):
    _esm = asset("dist/viewer.js")
    _css = asset("host.css")

    payload = traitlets.Unicode().tag(sync=True)
    height = traitlets.Int().tag(sync=True)
    query = traitlets.Unicode().tag(sync=True)
    pick: Any = traitlets.Dict().tag(sync=True)


def selection_of(pick: Pick, report: Report, difference: Difference | None) -> object:
    match pick:
        case {"kind": "node", "id": node}:
            return report.nodes[node]
        case {"kind": "storage", "id": node, "slot": slot}:
            return report.nodes[node].saved[slot].storage
        case {"kind": "group", "id": start, "stop": stop, "path": path}:
            return range(start, stop) if path is None else path
        case {"kind": "line", "source": source}:
            return _source(source)
        case {"kind": "suggestion", "id": index}:
            return report.suggestions[index]
        case {"kind": "problem", "id": index}:
            return report.problems[index]
        case {"kind": "change", "id": index} if difference:
            return difference.changes[index]
    return None


def pick_of(selection: object, report: Report) -> Pick:
    match selection:
        case None:
            return {}
        case Node() if selection in report.nodes[selection.id : selection.id + 1]:
            return {"kind": "node", "id": selection.id}
        case Storage() if selection in report.storages:
            holder = report.nodes[selection.holders[0]]
            slot = [saved.storage for saved in holder.saved].index(selection)
            return {"kind": "storage", "id": holder.id, "slot": slot}
        case Suggestion() if selection in report.suggestions:
            return {"kind": "suggestion", "id": report.suggestions.index(selection)}
        case Problem() if selection in report.problems:
            return {"kind": "problem", "id": report.problems.index(selection)}
    raise InspectorError(
        "That cannot be selected: give None, or one of the nodes, storages, suggestions"
        " or problems of this explorer's report."
    )


def _source(fields: dict[str, Any]) -> Source:
    return Source(**{**fields, "caller": fields["caller"] and _source(fields["caller"])})
