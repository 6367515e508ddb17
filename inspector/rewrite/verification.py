"""`verify` and `compare`: a rewrite on trial, on the user's own model."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from torch import nn
from torch.utils.checkpoint import checkpoint

from inspector.advice import advise
from inspector.capture import targets
from inspector.graph.totals import activation_bytes, is_lower_bound
from inspector.render.words import plural, shorten
from inspector.rewrite.judging import Gaps, Verdict, judge
from inspector.rewrite.measuring import (
    Call,
    Measurement,
    Variant,
    forward_graph,
    measure,
    rounded_otherwise,
)
from inspector.rewrite.progress import Progress, shown_progress
from inspector.rewrite.slimming import RULES, slim
from inspector.rewrite.trials import Trial, Trials

_LEAST_EFFECT_ON_PEAK = 0.05
"""The share of the freed bytes by which the peak must fall to count as lower."""
_MORE_REPEATS = 3
"""Two random losses are often close by chance, so large noise is measured more often."""
_LONGEST_ERROR = 200


def verify(target: Any, /, *args: Any, **kwargs: Any) -> Trials:
    """Run a training step with and without each rewrite that applies, from the same state.

    There is a trial for each rule of `slim` that applies, one for all of them together, and one for
    each suggestion to checkpoint. The model is left as it was.
    """
    with shown_progress() as progress:
        return run_trials(target, args, kwargs, progress)


def compare(original: Any, rewritten: Any, /, *args: Any, **kwargs: Any) -> Trial:
    """Put a rewrite of your own on trial: both are called with the arguments that follow."""
    targets.require_callable(rewritten)
    arguments = targets.without_history(args, kwargs)
    with shown_progress() as progress:
        baseline = _Baseline(Call(original, *arguments), partial(_announce, progress, 4))
        call = Call(rewritten, *arguments)
        # The first run may compile or fill caches, which the original has had its turn to do.
        for done in (2, 3):
            progress(done, 4, "rewritten")
            after = measure(call)
        return baseline.trial("rewritten", after, None, call)


def run_trials(
    target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], progress: Progress
) -> Trials:
    """`verify`, which tells `progress` before each step and prints nothing."""
    call = Call(target, *targets.without_history(args, kwargs))
    baseline = _Baseline(call, partial(_announce, progress, len(RULES) + 3))
    candidates = list(_candidates(baseline.measured))
    trials = []
    for done, (name, variant, predicted) in enumerate(candidates, 2):
        progress(done, len(candidates) + 2, name)
        is_in_doubt = name in RULES and predicted is None
        try:
            if not is_in_doubt or activation_bytes(forward_graph(call, variant)) < baseline.nbytes:
                after = measure(call, variant)
                trials.append(baseline.trial(name, after, predicted, call, variant))
        except Exception as error:  # The original ran, so this is a finding about the rewrite.
            trials.append(baseline.failure(name, error, predicted))
    return Trials(trials)


class _Candidate(NamedTuple):
    name: str
    variant: Variant
    predicted: int | None


def _candidates(baseline: Measurement) -> Iterator[_Candidate]:
    findings = advise(baseline.graph)
    for rule in RULES:
        predicted = sum(s.slim_bytes_freed for s in findings.suggestions if s.slim_rule == rule)
        yield _Candidate(rule, partial(slim, rule), predicted or None)
    yield _Candidate("all of slim", slim, findings.slim_bytes_freed or None)
    for suggestion in findings.suggestions:
        if suggestion.wraps and all(path in baseline.modules for path in suggestion.wraps):
            blocks = [baseline.modules[path] for path in suggestion.wraps]
            yield _Candidate(
                suggestion.title, partial(checkpointed, blocks), suggestion.bytes_freed
            )


@contextmanager
def checkpointed(blocks: list[nn.Module]) -> Iterator[None]:
    with ExitStack() as undo:
        for block in blocks:
            attributes = vars(block)
            if "forward" in attributes:
                undo.callback(attributes.update, forward=block.forward)
            else:
                undo.callback(attributes.pop, "forward")
            attributes["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
        yield


def _announce(progress: Progress, total: int, done: int) -> None:
    progress(done, total, "original")


class _Baseline:
    """The original, run again to see whether it agrees with itself."""

    def __init__(self, call: Call, announce: Callable[[int], None]) -> None:
        announce(0)
        first = measure(call)
        announce(1)
        self.measured = measure(call)
        self.nbytes = activation_bytes(self.measured.graph)
        self._seconds = min(first.seconds, self.measured.seconds)
        self._call = call
        repeats = [judge(self.measured, first)]
        del first
        if repeats[0].effect != "identical":
            # The first run may have initialised something, as a lazy module does.
            repeats = [judge(self.measured, measure(call))]
        if repeats[0].effect == "changes-training":
            repeats += [judge(self.measured, measure(call)) for _ in range(_MORE_REPEATS)]
        self._is_deterministic = repeats[0].effect == "identical"
        self._gradient_noise = max(repeat.gradient_difference for repeat in repeats)
        self._noise: Gaps = {}
        for repeat in repeats:
            self._noise |= {k: max(gap, self._noise.get(k, 0)) for k, gap in repeat.gaps.items()}

    def trial(
        self,
        name: str,
        after: Measurement,
        predicted: int | None,
        call: Call,
        variant: Variant = nullcontext,
    ) -> Trial:
        before = self.measured
        verdict = judge(
            before,
            after,
            self._noise,
            lambda: (rounded_otherwise(self._call), rounded_otherwise(call, variant)),
        )
        return Trial(
            name=name,
            bytes_before=self.nbytes,
            bytes_after=activation_bytes(after.graph),
            peak_before=before.peak,
            peak_after=after.peak,
            seconds_before=self._seconds,
            seconds_after=after.seconds,
            gradient_difference=verdict.gradient_difference,
            effect=verdict.effect,
            predicted_bytes=predicted,
            notes=(*self._on_results(verdict), *self._on_memory(after)),
        )

    def failure(self, name: str, error: Exception, predicted: int | None) -> Trial:
        reason = shorten(str(error).strip().partition("\n")[0], _LONGEST_ERROR)
        return Trial(
            name=name,
            bytes_before=self.nbytes,
            bytes_after=self.nbytes,
            peak_before=self.measured.peak,
            peak_after=self.measured.peak,
            seconds_before=self._seconds,
            seconds_after=math.nan,
            gradient_difference=math.nan,
            effect="failed",
            predicted_bytes=predicted,
            notes=(f"The step raised {type(error).__name__}: {reason}",),
        )

    def _on_results(self, verdict: Verdict) -> Iterator[str]:
        if not self._is_deterministic:
            gap = self._gradient_noise or max(self._noise.values())
            where = "a gradient" if self._gradient_noise else "the loss or a buffer"
            yield (
                "The original is not deterministic: two runs from the same state differ by"
                f" {gap:.2g} in {where}, so a difference of that size there says nothing about the"
                " rewrite."
            )
        if verdict.effect == "changes-training" and verdict.loss_difference:
            yield f"The loss differs by {verdict.loss_difference:.2g}."
        if verdict.lost:
            yield f"The gradient is lost for {_listed(verdict.lost)}."
        if verdict.gained:
            yield f"Only the rewrite gives a gradient to {_listed(verdict.gained)}."
        if verdict.changed_state:
            yield f"The step leaves other values in {_listed(verdict.changed_state)}."

    def _on_memory(self, after: Measurement) -> Iterator[str]:
        freed = self.nbytes - activation_bytes(after.graph)
        if freed > 0 and self.measured.peak - after.peak < _LEAST_EFFECT_ON_PEAK * freed:
            yield (
                "The bytes kept fall, but the peak does not: it comes at a moment when these"
                " tensors are needed again or are already gone."
            )
        if is_lower_bound(self.measured.graph) or is_lower_bound(after.graph):
            yield "Some nodes are opaque, so more may be kept than is shown. The peak is exact."


def _listed(names: list[str]) -> str:
    names = sorted(names)
    rest = f" and {plural(len(names) - 3, 'other')}" if len(names) > 3 else ""
    return ", ".join(names[:3]) + rest
