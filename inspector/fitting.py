"""The largest inputs whose training step fits a given memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import torch

from inspector.capture.training import Fixed, MakeOptimizer, fake_trainer
from inspector.errors import InspectorError
from inspector.graph import totals
from inspector.graph.model import Graph
from inspector.graph.sizes import format_bytes, parse_bytes
from inspector.report import Report

Growth = Literal["constant", "linear", "quadratic"]

_MARGIN = 0.05
"""Of the simulated peak, for what kernels allocate out of its sight."""
_FIRST_SIZES = [2**power for power in (*range(1, 15), 0)]
"""Tried in turn: a model may refuse inputs that are too short or too small."""
_LONGEST_STRIDE = 32
_WIDEST_PADDING = 2**14
"""Up to this size, a step that has not grown may only be padded."""


class _Probe(NamedTuple):
    graph: Graph
    inputs: int
    saved: int
    peak: int


@dataclass(frozen=True)
class Fit:
    """The byte counts are those at `n`, or at the smallest size that runs where none fits."""

    n: int | None
    """The largest size that fits. 0 if none does, and None if all do."""
    growth: Growth
    """How the saved bytes grow with the size."""
    memory_bytes: int
    needed_bytes: int
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    input_bytes: int
    peak_bytes: int
    """Simulated, over forward and backward. It includes the gradients alive at that moment."""
    limit: str | None
    """The model's own error at the next size, where that and not the memory sets `n`."""
    report: Report = field(repr=False)

    def __repr__(self) -> str:
        memory = format_bytes(self.memory_bytes)
        verdicts = {0: f"No n fits in {memory}", None: f"Every n fits in {memory}"}
        rows = {
            "weights": self.weight_bytes,
            "optimizer state": self.optimizer_bytes,
            "inputs": self.input_bytes,
            "peak of forward and backward": self.peak_bytes,
            "  saved for backward": self.report.activation_bytes,
            "  gradients, at the end": self.gradient_bytes,
            "needed, with a margin": self.needed_bytes,
        }
        lines = [
            f"{verdicts.get(self.n, f'n = {self.n} fits in {memory}')} (estimate).",
            f"Saved bytes are {self.growth} in n.",
            *(f"  {name:<30}{format_bytes(nbytes):>12}" for name, nbytes in rows.items()),
        ]
        if self.limit:
            lines.append(f"A larger n fails with {self.limit}")
        if self.report.at_least:
            lines.append("Some of what is saved cannot be estimated: confirm this n with profile.")
        return "\n".join(lines)


def fit(
    target: Any,
    make_inputs: Callable[[int], Any],
    /,
    memory: int | str,
    optimizer: MakeOptimizer = torch.optim.AdamW,
) -> Fit:
    """Find the largest `n` at which training on `make_inputs(n)` fits in `memory`.

    `make_inputs` returns one argument, a tuple of them, or a dict of keywords. `memory` is bytes,
    or text such as "24 GiB". `optimizer` is yours, its class, a function of parameters, or None.
    """
    budget = parse_bytes(memory) if isinstance(memory, str) else int(memory)
    with fake_trainer(target, make_inputs) as trainer:

        @cache
        def probe(n: int) -> _Probe:
            graph, inputs = trainer.step(make_inputs, n)
            peak = totals.peak(graph)
            return _Probe(graph, inputs, totals.activation_bytes(graph), peak.nbytes if peak else 0)

        search = _Search(probe, trainer.fixed(optimizer), budget)
        n = search.largest()
        growth, shown, fixed = search.growth(n), probe(search.shown), search.fixed
    return Fit(
        n,
        growth,
        budget,
        search.needed(shown),
        fixed.weights,
        fixed.gradients,
        fixed.optimizer_state,
        shown.inputs,
        shown.peak,
        search.failures.get(n + search.unit) if n else None,
        Report(shown.graph),
    )


class _Search:
    def __init__(self, probe: Callable[[int], _Probe], fixed: Fixed, budget: int) -> None:
        self.probe, self.fixed, self.budget = probe, fixed, budget
        self.failures: dict[int, str] = {}
        self.smallest = self.shown = self._first_that_runs()
        self.unit = 1
        """Only its multiples are tried, once the model has refused a size between two it takes."""

    def needed(self, probe: _Probe) -> int:
        fixed = self.fixed
        at_most = max(probe.peak, fixed.gradients + fixed.optimizer_scratch)
        return fixed.weights + fixed.optimizer_state + probe.inputs + round(at_most * (1 + _MARGIN))

    def largest(self) -> int | None:
        """Follow the line through the last two probes, and bisect where that does not close in."""
        if self._spare(self.smallest) < 0:
            if self.smallest == 2 and self._runs(1):
                self.smallest = self.shown = 1
            return self.smallest if self._spare(self.smallest) >= 0 else 0
        fits, too_large, tried = self.smallest, None, [self.smallest]
        while too_large is None or self._next(fits) < too_large:
            guess = self._guess(tried, fits, too_large)
            n = max(guess - guess % self.unit, self._next(fits))
            if not self._runs(n):
                rounder = n + -n % self.smallest, 1 << (n - 1).bit_length()
                if any(map(self._runs, rounder)):
                    self.unit *= 2
                else:
                    too_large = n
            elif self._spare(n) < 0:
                too_large, tried = n, [*tried, n]
            elif too_large is None and self._is_level(fits, n):
                return None
            else:
                self.shown = fits = n
                tried.append(n)
        return fits

    def growth(self, largest: int | None) -> Growth:
        """Judged near the answer, where rounding and padding matter least."""
        start = max((largest or 0) // 4 // self.unit * self.unit, self.smallest, 2)
        saved = [self.probe(n).saved for n in (start, 2 * start, 4 * start) if self._runs(n)]
        if len(set(saved)) < 2:
            return "constant"
        is_curved = len(saved) == 3 and saved[2] - saved[1] > 2.01 * (saved[1] - saved[0])
        return "quadratic" if is_curved else "linear"

    def _guess(self, tried: list[int], fits: int, too_large: int | None) -> int:
        ceiling = too_large - 1 if too_large else fits * _LONGEST_STRIDE
        if len(tried) == 1 and not too_large:
            return 4 * fits
        before, last = tried[-2:] if len(tried) > 1 else tried * 2
        slope = (self._spare(before) - self._spare(last)) / (last - before or 1)
        guess = last + int(self._spare(last) // slope) if slope > 0 else ceiling + 1
        if too_large and not fits <= guess <= too_large - (too_large in self.failures):
            return (fits + too_large) // 2
        return min(max(guess, fits + 1), ceiling)

    def _is_level(self, low: int, high: int) -> bool:
        return high > max(2 * low, _WIDEST_PADDING) and self.probe(low)[1:] == self.probe(high)[1:]

    def _next(self, n: int) -> int:
        return n - n % self.unit + self.unit

    def _spare(self, n: int) -> int:
        return self.budget - self.needed(self.probe(n))

    def _runs(self, n: int) -> bool:
        try:
            self.probe(n)
        except InspectorError:
            raise
        except Exception as error:
            self.failures[n] = f"{type(error).__name__}: {error}"
        return n not in self.failures

    def _first_that_runs(self) -> int:
        n: int = next(filter(self._runs, _FIRST_SIZES), _FIRST_SIZES[0])
        self.probe(n)  # Where none runs, this raises the user's own error.
        return n
