"""One line that says how far the trials are, and is gone when they end."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inspector.render.words import printable, shorten

Progress = Callable[[int, int, str], None]
"""Is told how many steps are done, how many there are, and what comes next."""

_WIDTH = 72


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """A carriage return redraws the line in a terminal and in a notebook alike."""
    try:
        yield lambda done, total, label: _draw(f"[{done + 1}/{total}] running {printable(label)}")
    finally:
        _draw("", end="\r")


def _draw(line: str, end: str = "") -> None:
    print(f"\r{shorten(line, _WIDTH):{_WIDTH}}", end=end, file=sys.stdout, flush=True)
