"""What the advice found in a graph. Saved with a report, since it depends on the torch version."""

from typing import Literal

from inspector.graph.model import Record, Source

Effect = Literal["identical", "rounding", "changes-training"]


class Suggestion(Record, frozen=True):
    """One rewrite, for all the places where it pays. `code` begins with a list of them."""

    rule: str
    title: str
    why: str
    bytes_freed: int
    """Net: storages that every holder lets go of, less what the rewrite adds."""
    effect: Effect
    code: str
    nodes: tuple[int, ...]
    """The nodes that let go of something."""
    source: Source | None
    """The line where it frees most."""
    formula: str | None = None
    """The op's backward formula in the torch that made the report."""
    better_formula: str | None = None
    """The form of that formula which would save only the shape."""
    only_on: str | None = None
    """The device type, where the advice does not hold on others."""
    slim_rule: str | None = None
    """The rule of `inspector.slim` that applies it with no change to the model."""
    slim_bytes_freed: int = 0
    """What that rule alone should free here: at least half of `bytes_freed`."""
    wraps: tuple[str, ...] = ()
    """The paths of the modules to checkpoint, where that is all the rewrite does."""


class Problem(Record, frozen=True):
    """Something that will fail, leak or silently not train."""

    kind: str
    message: str
    sources: tuple[Source, ...]
    nodes: tuple[int, ...]


class Findings(Record, frozen=True):
    suggestions: tuple[Suggestion, ...]
    """Best first."""
    problems: tuple[Problem, ...]
    bytes_freed: int
    """What the suggestions free together, counting overlaps once. None that changes training."""
    formulas: dict[str, str]
    """Backward formulas by node name."""
    slim_bytes_freed: int = 0
    """The same as `bytes_freed`, for the parts of them that `inspector.slim` covers."""
