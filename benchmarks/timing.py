"""Timing that is fair to every contender, and tables to paste into the docs."""

import gc
import resource
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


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


def in_new_process(function, *args):
    """A forked child would start with this process's peak memory as its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def peak_resident():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def cost_of(command):
    """A command's output, CPU seconds and peak memory. Call it `in_new_process`."""
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def table(header, rows):
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
