"""The headline and the caveats, in the words that every format shares. All are plain text."""

from collections.abc import Iterator

from inspector.graph import totals
from inspector.graph.diff import Difference, Side
from inspector.graph.findings import Findings
from inspector.graph.model import Graph, Record
from inspector.graph.sizes import format_bytes, format_change

_WORTH_MENTIONING = 1024
"""Every run leaves at least its loss behind."""


class Summary(Record, frozen=True):
    title: str
    total: str
    """ "at least 858.8 MiB kept for backward" """
    can_go: str | None
    """ "503.0 MiB can go" """
    setting: str
    """ "cpu, autocast bfloat16, train mode, torch 2.13.0" """
    caveats: tuple[str, ...]
    """Sentences on why the total may not be what it seems."""
    facts: tuple[str, ...]
    """Sentences on the other memory: the peak, each device, what lingers."""

    @property
    def headline(self) -> str:
        return f"{self.title}: {self.total}" + (f", {self.can_go}" if self.can_go else "")


def summarize(graph: Graph, findings: Findings) -> Summary:
    return Summary(
        title=graph.title,
        total=total(graph),
        can_go=f"{format_bytes(findings.bytes_freed)} can go" if findings.bytes_freed else None,
        setting=", ".join(filter(None, _settings(graph.environment))),
        caveats=tuple(caveats(graph)),
        facts=tuple(_facts(graph)),
    )


def total(graph: Graph) -> str:
    estimate = "an estimated " if graph.origin == "estimate" else ""
    qualifier = ("at least " if totals.is_lower_bound(graph) else "") + estimate
    return f"{qualifier}{format_bytes(totals.activation_bytes(graph))} kept for backward"


def summarize_difference(difference: Difference) -> Summary:
    before, after = difference.before, difference.after
    peaks = before.peak_bytes, after.peak_bytes
    facts = [
        f"{name} changed from {_setting(was)} to {_setting(now)}."
        for name, (was, now) in difference.environment.items()
    ]
    if peaks[0] is not None and peaks[1] is not None:
        facts.insert(0, _growth(peaks[0], peaks[1], "at the peak") + ".")
    return Summary(
        title=" to ".join(dict.fromkeys((before.title, after.title))),
        total=_growth(before.activation_bytes, after.activation_bytes, "kept for backward"),
        can_go=None,
        setting="",
        caveats=(*_side_caveats("earlier", before), *_side_caveats("later", after)),
        facts=tuple(facts),
    )


def _settings(environment: dict[str, bool | int | str]) -> Iterator[str]:
    yield str(environment.get("device", ""))
    if environment.get("autocast", "off") != "off":
        yield f"autocast {environment['autocast']}"
    if "training" in environment:
        modes: dict[object, str] = {True: "train mode", False: "eval mode"}
        yield modes.get(environment["training"], "train and eval mode")
    if "rank" in environment:
        yield f"rank {environment['rank']} of {environment.get('world_size', '?')}"
    if "torch" in environment:
        yield f"torch {environment['torch']}"


def caveats(graph: Graph) -> Iterator[str]:
    if graph.partial:
        yield "Partial: the run ended in an exception, and this is the graph up to there."
    if totals.is_freed(graph):
        yield "Backward has already freed the saved tensors: inspect before backward to see them."
    if graph.origin == "estimate":
        yield "An estimate from fake tensors: nothing was allocated or computed."
    if totals.is_lower_bound(graph):
        opaque = [n.name for n in graph.nodes if any(s.state == "opaque" for s in n.saved)]
        others = f" and {len(opaque) - 1:,} more" if len(opaque) > 1 else ""
        yield f"The total may be higher: torch does not show what is kept by {opaque[0]}{others}."
    if unknown := totals.unknown_bytes(graph):
        yield (
            f"{format_bytes(unknown)} of the total may be inputs, because no run was observed:"
            " inspect(model, x) tells them apart, and adds modules and lines."
        )


def _facts(graph: Graph) -> Iterator[str]:
    if peak := totals.peak(graph):
        where = "" if peak.node is None else f" at {_place(graph, peak.node)}"
        name = "Simulated peak" if graph.origin == "estimate" else "Peak"
        yield (
            f"{name} {format_bytes(peak.nbytes)}, in {peak.phase}{where}:"
            f" {format_bytes(peak.activations)} of saved activations,"
            f" {format_bytes(peak.gradients)} of gradients,"
            f" {format_bytes(peak.temporaries)} of temporaries."
        )
    devices = totals.bytes_by_device(graph)
    offloaded = sum(devices.values()) - totals.activation_bytes(graph)
    if len(devices) > 1 or offloaded:
        shares = ", ".join(f"{format_bytes(n)} on {device}" for device, n in devices.items())
        aside = f" The total leaves out {format_bytes(offloaded)} that is offloaded."
        yield f"By device: {shares}.{aside if offloaded else ''}"
    if (lingering := totals.lingering_bytes(graph)) >= _WORTH_MENTIONING:
        yield f"Outputs and caches hold another {format_bytes(lingering)} outside the graph."


def _place(graph: Graph, node_id: int) -> str:
    node = graph.nodes[node_id]
    return f"{node.name} ({node.module})" if node.module else node.name


def _growth(before: int, after: int, what: str) -> str:
    if before == after:
        return f"{format_bytes(after)} {what}, as before"
    share = f" ({after / before - 1:+.1%})" if before else ""
    span = f"from {format_bytes(before)} to {format_bytes(after)}"
    return f"{format_change(after - before)}{share} {what}, {span}"


def _setting(value: object) -> str:
    return "unrecorded" if value is None else str(value)


def _side_caveats(which: str, side: Side) -> Iterator[str]:
    if side.partial:
        yield f"The {which} report is partial: its run ended in an exception."
    if side.freed:
        yield f"The {which} report was made after backward had freed the saved tensors."
    if side.at_least:
        yield f"The {which} total may be higher: torch does not show what some nodes keep."
    if side.origin == "estimate":
        yield f"The {which} report is an estimate from fake tensors."
    if side.origin == "tensor":
        yield f"The {which} report observed no run, so tensors are matched by their size."
