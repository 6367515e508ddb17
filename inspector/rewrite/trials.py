"""The results of `verify` and `compare`, and how they show in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from inspector.graph.findings import Effect
from inspector.graph.sizes import format_bytes
from inspector.render import text
from inspector.render.words import printable

_COLUMNS = {
    "Rewrite": "left",
    "Kept": "right",
    "Freed": "right",
    "Predicted": "right",
    "Peak": "right",
    "Time": "right",
    "Gradient diff": "right",
    "Effect": "left",
}


class _Shown(ABC):
    @abstractmethod
    def _trials(self) -> Sequence["Trial"]: ...

    def __rich__(self) -> Group:
        columns = [
            Column(name, justify="right", no_wrap=True) if side == "right" else Column(name)
            for name, side in _COLUMNS.items()
        ]
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in _rows(self._trials()):
            table.add_row(*(Text(printable(cell)) for cell in row))
        return Group(table, *(Text(printable(note), "yellow") for note in _notes(self._trials())))

    def __str__(self) -> str:
        return text.plain(self.__rich__())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            marked = (
                f'<{tag} style="text-align:{side};padding:2px 8px">{escape(cell)}</{tag}>'
                for cell, side in zip(cells, _COLUMNS.values(), strict=True)
            )
            return f"<tr>{''.join(marked)}</tr>"

        body = "".join(row("td", cells) for cells in _rows(self._trials()))
        notes = "".join(f"<p>{escape(note)}</p>" for note in _notes(self._trials()))
        return (
            f"<table><thead>{row('th', list(_COLUMNS))}</thead><tbody>{body}</tbody></table>{notes}"
        )


@dataclass(frozen=True)
class Trial(_Shown):
    """One rewrite, run beside the original from the same state."""

    name: str
    bytes_before: int
    bytes_after: int
    peak_before: int
    peak_after: int
    seconds_before: float
    seconds_after: float
    gradient_difference: float
    """The largest absolute difference in any element of any gradient."""
    effect: Effect | Literal["failed"]
    """If the step raised, the sizes are the original's, and the time and difference are NaN."""
    predicted_bytes: int | None
    """What the report's suggestions said it would free, if any spoke of it."""
    notes: tuple[str, ...]

    @property
    def bytes_freed(self) -> int:
        return self.bytes_before - self.bytes_after

    def _trials(self) -> Sequence["Trial"]:
        return (self,)


class Trials(_Shown, tuple[Trial, ...]):
    """A tuple of trials that shows as a table."""

    def __repr__(self) -> str:
        return str(self)

    def _trials(self) -> Sequence[Trial]:
        return self


def _rows(trials: Sequence[Trial]) -> list[list[str]]:
    first = trials[0]
    kept, peak = format_bytes(first.bytes_before), format_bytes(first.peak_before)
    original = ["original", kept, "", "", peak, _duration(first.seconds_before), "", ""]
    return [original, *map(_row, trials)]


def _row(trial: Trial) -> list[str]:
    predicted = "-" if trial.predicted_bytes is None else format_bytes(trial.predicted_bytes)
    if trial.effect == "failed":
        return [trial.name, "-", "-", predicted, "-", "-", "-", trial.effect]
    return [
        trial.name,
        format_bytes(trial.bytes_after),
        format_bytes(trial.bytes_freed),
        predicted,
        format_bytes(trial.peak_after),
        _duration(trial.seconds_after),
        f"{trial.gradient_difference:.2g}",
        trial.effect,
    ]


def _notes(trials: Sequence[Trial]) -> list[str]:
    """Each note once, after the names of the trials that it concerns unless that is all of them."""
    names: dict[str, list[str]] = {}
    for trial in trials:
        for note in trial.notes:
            names.setdefault(note, []).append(trial.name)
    return [
        note if len(concerned) == len(trials) else f"{', '.join(concerned)}: {note}"
        for note, concerned in names.items()
    ]


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
