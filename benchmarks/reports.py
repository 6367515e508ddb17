"""What it costs to save, load, print and compare reports, and `make_dot` beside torchviz.

The graphs are a two-layer MLP, GPT-2, and the RNN unrolled to 600,005 nodes. Each format and each
command runs once in a process of its own, so that the peak is its own: the most resident memory of
that process, as Linux reports it. A format's time is the wall time of `save` on a report that is
already loaded, Graphviz's included, and its peak includes the loading. A command's time is the CPU
time of its whole process. `make_dot` is the median of seven runs, to the DOT source: it calls
torchviz and then adds the bytes, so it is always the slower.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import torchviz

import inspector
from benchmarks import workloads
from benchmarks.timing import cost_of, in_new_process, race, table
from inspector.graph.sizes import format_bytes

SCRIPTS = {
    "MLP": "model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(),"
    " torch.nn.Linear(8, 1))\nloss = model(torch.randn(4, 8)).sum()",
    "GPT-2": "from benchmarks import workloads\n"
    "model, inputs = workloads.gpt2()\nloss = model(**inputs).loss",
    "600,005 nodes": "from benchmarks import workloads\n"
    "model, inputs = workloads.rnn(100_000)\nloss = model(**inputs)",
}
SAVE = """
import sys, time, inspector
report = inspector.load(sys.argv[1])
start = time.perf_counter()
report.save(sys.argv[2])
print(time.perf_counter() - start)
"""


def python(*arguments):
    _, seconds, peak = in_new_process(cost_of, [sys.executable, *arguments])
    return f"{seconds:.2f} s, {format_bytes(peak)}"


def command(*arguments):
    return python("-m", "inspector", *arguments)


def save(saved, file):
    seconds, _, peak = in_new_process(cost_of, [sys.executable, "-c", SAVE, saved, file])
    return f"{float(seconds):.3f} s, {format_bytes(peak)}; {format_bytes(file.stat().st_size)} file"


def column(folder, script):
    train, saved = folder / "train.py", folder / "step.json"
    train.write_text(f"import torch\ntorch.set_num_threads(1)\n{script}\nloss.backward()\n")
    cells = {
        "`--help`": command("--help"),
        "The script alone, with its backward": python("-c", train.read_text()),
        "`run`, saving JSON": command("run", "-o", saved, train),
        "`show`": command("show", saved),
        "`diff`": command("diff", saved, saved, "--fail-above", "2%"),
    }
    for suffix in inspector.Report.SUFFIXES:
        cells[f"`save`, {suffix}"] = save(saved, folder / f"again{suffix}")
    return cells


def drawing():
    model, inputs = workloads.gpt2()
    loss, names = model(**inputs).loss, dict(model.named_parameters())
    rows = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for label, everything in (("Defaults", False), ("`show_attrs`, `show_saved`", True)):
            arguments = loss, names, everything, everything
            seconds = race(
                {
                    draw: lambda draw=draw, arguments=arguments: draw(*arguments).source
                    for draw in (torchviz.make_dot, inspector.make_dot)
                }
            )
            rows.append([label, *(f"{1000 * each:.0f} ms" for each in seconds.values())])
    return table(["GPT-2", "`torchviz.make_dot`", "`inspector.make_dot`"], rows)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        columns = [column(Path(folder), script) for script in SCRIPTS.values()]
    rows = [[name, *(cells[name] for cells in columns)] for name in columns[0]]
    targets = "Targets: `--help` is instant, GPT-2's HTML is under 400 KB, and 600,000 nodes save."
    return "\n\n".join([table(["Time, peak memory", *SCRIPTS], rows), targets, drawing()])
