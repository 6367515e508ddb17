"""`diff`: what changed between two reports, and a gate that fails when memory grows."""

from inspector import files
from inspector.display import Displayable
from inspector.errors import InspectorError
from inspector.graph.diff import Change, Difference, Setting, difference
from inspector.graph.findings import Findings
from inspector.graph.model import Graph, Source
from inspector.graph.sizes import parse_allowance
from inspector.render import verdict
from inspector.render.outline import Outline, of_difference
from inspector.render.summary import summarize_difference
from inspector.report import Report, load


class Comparison(Displayable):
    """Two reports and their difference. Every figure is after minus before."""

    def __init__(self, before: Report, after: Report) -> None:
        self.before, self.after = before, after
        self.difference = difference(before.graph, after.graph)

    @property
    def delta_bytes(self) -> int:
        return self.difference.delta_bytes

    @property
    def changes(self) -> tuple[Change, ...]:
        """The tensors that appeared, vanished or changed size, largest first."""
        return self.difference.changes

    @property
    def environment(self) -> dict[str, tuple[Setting, Setting]]:
        """The settings that differ, each with its value before and after."""
        return self.difference.environment

    @property
    def by_module(self) -> dict[str, int]:
        return self.difference.by_module

    @property
    def by_line(self) -> dict[Source | None, int]:
        return self.difference.by_line

    @property
    def by_op(self) -> dict[str, int]:
        return self.difference.by_op

    def fail_above(self, limit: str | int) -> None:
        """Raise an `AssertionError` that names the cause if the total grew by more than `limit`.

        The limit is a share of the earlier total ("2%"), a size ("64MiB") or a number of bytes.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line.
        limit = f"{limit} B" if type(limit) is int else str(limit)
        allowed = parse_allowance(limit, self.before.activation_bytes)
        for which, report in (("earlier", self.before), ("later", self.after)):
            if report.partial or report.freed:
                cause = "its run failed" if report.partial else "backward had freed its tensors"
                raise InspectorError(
                    f"The {which} report cannot be gated, because {cause}:"
                    " capture a whole forward pass before its backward."
                )
        if self.delta_bytes > allowed:
            raise AssertionError(verdict.failure(self.difference, limit, allowed))

    def _gist(self) -> tuple[str, str]:
        summary = summarize_difference(self.difference)
        return summary.title, summary.total

    def _outline(self, limit: int) -> Outline:
        return of_difference(self.difference, limit)

    def _subject(self) -> tuple[Graph, Findings, Difference]:
        return self.after.graph, self.after.findings, self.difference


def diff(before: Report | files.PathLike, after: Report | files.PathLike) -> Comparison:
    """Compare two reports, or the JSON files that they were saved to."""
    return Comparison(
        *(each if isinstance(each, Report) else load(each) for each in (before, after))
    )
