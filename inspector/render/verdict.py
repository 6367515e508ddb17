"""Why a diff fails its gate, in words that stand alone in a CI log."""

from inspector.graph.diff import Difference
from inspector.graph.sizes import format_bytes, format_change
from inspector.render.outline import alike, modules_of, what_changed
from inspector.render.summary import summarize_difference
from inspector.render.words import place, printable


def failure(difference: Difference, limit: str, allowed: int) -> str:
    """For a difference that grew."""
    summary = summarize_difference(difference)
    sums = {changes: sum(c.delta_bytes for c in changes) for changes in alike(difference.changes)}
    largest = max(sums, key=sums.__getitem__)
    source = largest[0].source
    lines = [
        f"{summary.headline}.",
        f"That is {format_bytes(difference.delta_bytes - allowed)} above the limit of {limit}.",
        f"The largest cause, {format_change(sums[largest])}, is {largest[0].op}"
        f" in {modules_of(largest)} ({what_changed(largest)}).",
        *([f"  {place(source)}  {source.text}"] if source else []),
        *summary.facts,
    ]
    return "\n".join(map(printable, lines))
