"""Finding stretches of a sequence that repeat back to back, in about linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A period shows as the distance between two sightings of something that occurs once in it. Where
# no single symbol does, as in a transformer block, a window of several symbols will.
_WINDOWS = (1, 12)


class Run(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


def runs(symbols: Sequence[int]) -> list[Run]:
    """Runs that do not overlap, in order. Where two compete, the longer wins."""
    taken = bytearray(len(symbols))
    chosen = []
    found = {stretch for window in _WINDOWS for stretch in _stretches(symbols, window)}
    for start, stop, period in sorted(found, key=lambda it: (it[0] - it[1], it[2], it[0])):
        start = taken.find(0, start, stop)
        if start < 0:
            continue
        blocked = taken.find(1, start, stop)
        run = Run(start, period, ((stop if blocked < 0 else blocked) - start) // period)
        if run.times > 1:
            taken[start : run.stop] = b"\1" * (run.stop - start)
            chosen.append(run)
    return sorted(chosen)


def _stretches(symbols: Sequence[int], window: int) -> Iterator[tuple[int, int, int]]:
    """The start, stop and period of stretches that hold their period at least twice."""
    last_seen: dict[int, int] = {}
    explored: dict[int, int] = {}
    windows = zip(*(symbols[offset:] for offset in range(window)), strict=False)
    for here, sight in enumerate(map(hash, windows)):
        period = here - last_seen.get(sight, here)
        last_seen[sight] = here
        if not period or here < explored.get(period, 0):
            continue
        start = stop = here
        while stop < len(symbols) and symbols[stop] == symbols[stop - period]:
            stop += 1
        while start > period and symbols[start - 1] == symbols[start - 1 - period]:
            start -= 1
        explored[period] = stop
        if stop - start >= period:
            yield start - period, stop, period
