"""The report that users hold: a facade over a graph, with no logic of its own."""

from functools import cached_property
from typing import TYPE_CHECKING

from inspector import files
from inspector.display import Displayable, Options
from inspector.graph import json_format, totals
from inspector.graph.findings import Findings, Problem, Suggestion
from inspector.graph.model import Graph, Node, Storage
from inspector.render import csv, dot, summary
from inspector.render.outline import Outline, of_report

if TYPE_CHECKING:
    import pandas


class Report(Displayable):
    """What one backward graph keeps alive. Holds no tensor."""

    SUFFIXES = (".html", ".json", ".csv", ".md", ".dot", ".svg", ".png", ".pdf")

    def __init__(self, graph: Graph, findings: Findings | None = None) -> None:
        self.graph = graph
        if findings is not None:
            self.findings = findings

    @cached_property
    def findings(self) -> Findings:
        from inspector.advice import advise

        return advise(self.graph)

    @cached_property
    def activation_bytes(self) -> int:
        """Bytes that the run allocated and the graph keeps alive, on the compute devices."""
        return totals.activation_bytes(self.graph)

    @property
    def bytes_by_device(self) -> dict[str, int]:
        return totals.bytes_by_device(self.graph)

    @property
    def peak_bytes(self) -> int | None:
        """The most allocated at once over forward and backward. None unless measured."""
        peak = totals.peak(self.graph)
        return peak.nbytes if peak and not self.estimated else None

    @property
    def at_least(self) -> bool:
        """Whether some node is opaque, so that the true total may be higher."""
        return totals.is_lower_bound(self.graph)

    @property
    def freed(self) -> bool:
        """Whether backward had already released the saved tensors."""
        return totals.is_freed(self.graph)

    @property
    def partial(self) -> bool:
        """Whether the run ended in an exception."""
        return self.graph.partial

    @property
    def estimated(self) -> bool:
        return self.graph.origin == "estimate"

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.graph.nodes

    @cached_property
    def storages(self) -> tuple[Storage, ...]:
        """Every storage that the graph holds, of every kind."""
        return tuple(storage for storage in self.graph.storages if storage.holders)

    @property
    def suggestions(self) -> tuple[Suggestion, ...]:
        return self.findings.suggestions

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.findings.problems

    @property
    def environment(self) -> dict[str, bool | int | str]:
        return self.graph.environment

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each saved tensor. The column `activation_bytes` adds up to the total."""
        return csv.data_frame(self.graph)

    def __reduce__(self) -> tuple[type["Report"], tuple[Graph, Findings]]:
        # With the findings, which another torch might not find alike.
        return Report, (self.graph, self.findings)

    def _gist(self) -> tuple[str, str]:
        return self.graph.title, summary.total(self.graph)

    def _outline(self, limit: int) -> Outline:
        return of_report(self.graph, self.findings, limit)

    def _subject(self) -> tuple[Graph, Findings, None]:
        return self.graph, self.findings, None

    def _render(self, suffix: str, options: Options) -> str | bytes:
        match suffix:
            case ".json":
                return json_format.encode(self.graph, self.findings)
            case ".csv":
                return csv.csv_text(self.graph)
            case ".dot" | ".svg" | ".png" | ".pdf":
                return dot.drawing(self.graph, suffix[1:])
        return super()._render(suffix, options)


def load(path: files.PathLike) -> Report:
    """Read a report that was saved as JSON. Nothing in the file is run, and torch is not needed."""
    return Report(*files.read(path))
