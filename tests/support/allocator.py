"""True byte counts from torch's CPU allocator, which knows nothing of any graph walk."""

import gc
from typing import NamedTuple

from torch.profiler import ProfilerActivity, profile


class Allocation(NamedTuple):
    held: int
    peak: int


def _watching():
    return profile(activities=[ProfilerActivity.CPU], profile_memory=True)


def allocation(run):
    """Bytes still allocated when `run` returns, its result included, and the most at any time."""
    # Set aside, the older objects cost the collections below nothing.
    gc.collect(1)
    gc.freeze()
    try:
        with _watching() as watched:
            result = run()
            gc.collect()
        # The allocator forgets a block only if it is freed under a profiler.
        with _watching():
            del result
            gc.collect()
    finally:
        gc.unfreeze()
    events = [e for e in watched.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return Allocation(held, peak)


def graph_bytes(loss_of):
    """Bytes that the graph behind a scalar loss keeps alive, less a new float32 scalar."""
    return allocation(lambda: loss_of().float() + 0).held - 4
