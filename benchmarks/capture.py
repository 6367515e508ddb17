"""`inspect` runs the model, walks its graph and frees it; the plain forward runs it and frees it.
Each figure is a ratio of median CPU times. torch_remat is the fastest other tool that counts
storages; it gives totals by node type, with no modules or lines. The RNN is an `nn.RNNCell` stepped
10,000 times (60,005 nodes), where every op is tiny. `inspect(loss)` is timed against the call that
builds torchviz's graph, before any layout. Growth is measured in a new process for each size, on
the same RNN, as CPU time and peak resident memory above the plain forward's.
"""

import time

import torch
import torchviz
from torch_remat import format_saved_tensors_report

import inspector
from benchmarks.timing import in_new_process, peak_resident, race, table
from benchmarks.workloads import WORKLOADS, rnn


def _overhead(name, model, inputs, target):
    def recorded():
        with inspector.record():
            return model(**inputs)

    def peer():
        output = model(**inputs)
        return format_saved_tensors_report(getattr(output, "loss", output))

    seconds = race(
        {
            "plain": lambda: model(**inputs),
            "inspect": lambda: inspector.inspect(model, **inputs),
            "record": recorded,
            "peer": peer,
        },
        rounds=11,
    )
    ratios = (f"{seconds[way] / seconds['plain']:.2f}×" for way in ("inspect", "record", "peer"))
    return name, f"{seconds['plain']:.2f} s", next(ratios), target, *ratios


def _against_torchviz(name, loss):
    seconds = race(
        {
            "torchviz": lambda: torchviz.make_dot(loss, show_saved=True),
            "peer": lambda: format_saved_tensors_report(loss),
            "ours": lambda: inspector.inspect(loss),
        },
        rounds=15,
    )
    times = (f"{each * 1000:.1f} ms" for each in seconds.values())
    return name, *times, f"{seconds['torchviz'] / seconds['ours']:.1f}×", "8×"


def _growth(steps):
    torch.set_num_threads(1)
    model, inputs = rnn(steps)
    look = inspector.inspect
    model(**inputs)
    memory, start = peak_resident(), time.process_time()
    nodes = len(look(model, **inputs).nodes)
    seconds, memory = time.process_time() - start, peak_resident() - memory
    return (
        f"{nodes:,}",
        f"{seconds:.1f} s",
        f"{seconds / nodes * 1e6:.0f} µs",
        f"{memory / nodes:.0f} B",
    )


def figures():
    growth = [in_new_process(_growth, steps) for steps in (10_000, 50_000, 166_667)]
    overheads, walks = [], []
    for name, build in WORKLOADS.items():
        model, inputs = build()
        overheads.append(_overhead(name, model, inputs, "1.05×"))
        walks.append(_against_torchviz(name, model(**inputs).loss))
    overheads.append(_overhead("RNN", *rnn(), "3×"))
    return "\n\n".join(
        [
            table(
                ["Model", "Plain forward", "`inspect`", "Target", "`record()`", "torch_remat"],
                overheads,
            ),
            table(
                [
                    "Model",
                    "torchviz",
                    "torch_remat",
                    "`inspect(loss)`",
                    "Ahead of torchviz",
                    "Target",
                ],
                walks,
            ),
            table(["Nodes", "`inspect`", "Time a node", "Memory a node"], growth),
        ]
    )
