"""Why a diff fails its gate, in words that stand alone in a CI log."""

from inspector.graph.diff import Difference
from inspector.graph.sizes import format_bytes, format_change
from inspector.render.grouping import alike, delta_of, grouped, merged, pattern, what_changed
from inspector.render.summary import summarize_difference
from inspector.render.words import place, printable


def failure(difference: Difference, limit: str, allowed: int) -> str:
    """For a difference that grew."""
    summary = summarize_difference(difference)
    # A module that swapped one large tensor for another is not the cause.
    grown = max(grouped(difference.changes, lambda change: pattern(change.module)), key=delta_of)
    largest = max(alike(grown), key=delta_of)
    source = largest[0].source
    lines = [
        f"{summary.headline}.",
        f"That is {format_bytes(difference.delta_bytes - allowed)} above the limit of {limit}.",
        f"The largest cause, {format_change(delta_of(largest))}, is {largest[0].op}"
        f" in {merged(change.module for change in largest)} ({what_changed(largest)}).",
        *([f"  {place(source)}  {source.text}"] if source else []),
        *summary.facts,
    ]
    return "\n".join(map(printable, lines))
