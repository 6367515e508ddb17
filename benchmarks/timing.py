"""Timing that is fair to every contender, and tables to paste into the docs."""

import gc
import statistics
import time


def race(contenders, rounds=7, clock=time.process_time):
    """Median seconds for each callable in a dict, run in turn so that drift hits all alike."""
    seconds = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, run in contenders.items():
            gc.collect()
            start = clock()
            run()
            seconds[name].append(clock() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def table(header, rows):
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
