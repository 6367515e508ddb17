"""The audit's result, and the messages between its two processes."""

import msgspec

from inspector.graph.model import Record

Slot = tuple[str, str]
"""A node's name and one of its slots."""


class Unread(Record, frozen=True):
    """A slot whose values changed no first or second derivative in any probe."""

    node: str
    slot: str
    ops: tuple[str, ...]
    """The OpInfo entries that led to it."""
    probes: int
    formula: str | None
    better_formula: str | None
    """The form that would save only the shape, where the formula can be rewritten."""
    has_rule: bool
    """The shape-only rule and `slim` act on it. The rest are evidence, not proof."""


class Audit(Record, frozen=True):
    torch: str
    probed: int
    """How many OpInfo entries were tried."""
    unread: tuple[Unread, ...]
    crashed: tuple[str, ...]
    """The entries that killed the child process."""


class Job(Record, frozen=True):
    ops: tuple[str, ...]
    """Empty for all."""
    start: int
    read: tuple[Slot, ...]
    """Already known to be read, and so not worth probing."""


class Listed(msgspec.Struct, tag=True):
    torch: str
    ops: list[str]
    unknown: list[str]


class Began(msgspec.Struct, tag=True):
    """The child is at this entry, and about to probe this slot if there is one."""

    index: int
    slot: Slot | None = None


class Probed(msgspec.Struct, tag=True):
    slot: Slot
    is_read: bool
    is_whole: bool
    """Every gradient of the node was computed, so that "not read" is evidence."""


Message = Listed | Began | Probed
