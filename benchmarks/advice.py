"""`advise` runs on a captured graph, in turn with the plain forward pass that built it. The figures
are medians of CPU time on one thread. The first call is timed in a new process: it includes reading
the formulas, but not importing the package. No peer gives advice, so none is compared. The last
table unrolls an `RNNCell` for ever more steps, at six nodes a step.
"""

import pickle
import subprocess
import sys

import inspector
from benchmarks.timing import race, table
from benchmarks.workloads import WORKLOADS, rnn
from inspector.advice import advise
from inspector.graph.sizes import format_bytes

FIRST_CALL = """
import pickle, sys, time
from inspector.advice import advise
graph = pickle.load(sys.stdin.buffer)
start = time.process_time()
advise(graph)
print(time.process_time() - start)
"""


def workload(name):
    model, inputs = WORKLOADS[name]()
    report = inspector.inspect(model, **inputs)
    contenders = {"forward": lambda: model(**inputs), "advice": lambda: advise(report.graph)}
    seconds = race(contenders, rounds=3)
    command = [sys.executable, "-c", FIRST_CALL]
    first = float(subprocess.check_output(command, input=pickle.dumps(report.graph)))
    best = report.suggestions[0]
    return [
        name,
        f"{seconds['advice'] * 1000:.0f} ms",
        f"{seconds['advice'] / seconds['forward']:.1%}",
        f"{first / seconds['forward']:.1%}",
        "under 2%" if name == "GPT-2" else "",
        f"{best.title} ({format_bytes(best.bytes_freed)})",
    ]


def unrolled(steps):
    model, inputs = rnn(steps)
    graph = inspector.inspect(model, **inputs).graph
    seconds = race({"advice": lambda: advise(graph)}, rounds=1)["advice"]
    return [
        f"{len(graph.nodes):,}",
        f"{seconds:.2f} s",
        f"{seconds / len(graph.nodes) * 1e6:.1f} µs",
    ]


def figures():
    header = ["Model", "Analysis", "Of the forward", "First call", "Target", "First suggestion"]
    growth = ["Nodes", "Analysis", "For each node (target: constant)"]
    tables = (
        table(header, map(workload, WORKLOADS)),
        table(growth, map(unrolled, (1_000, 10_000, 100_000))),
    )
    return "\n\n".join(tables)
