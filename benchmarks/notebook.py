"""`explore` in a real JupyterLab, by the wall clock, in a new kernel for each model.

Showing is from the start of the cell to the drawn graph, and includes the model's forward pass,
capture, advice, and loading the front end. The plain forward is a cell that only runs the model.
A click is timed until Python answers with the new `selection`, and "Capture again" until it answers
with the new report. Each is timed once. The peak is the kernel's most resident memory.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import table
from benchmarks.workloads import WORKLOADS
from inspector.graph.sizes import format_bytes
from tests.support.browser import chromium, offline_page
from tests.support.jupyter import jupyterlab

MODELS = {
    "RNN, 2 steps": "rnn(2)",
    **{name: f"{build.__name__}()" for name, build in WORKLOADS.items()},
    "RNN, 600,005 nodes": "rnn(100_000)",
}
SETUP = """import inspector
from benchmarks import timing, workloads
model, inputs = workloads.{}
model(**inputs);"""


def _seconds(*steps):
    start = time.perf_counter()
    for step in steps:
        step()
    return f"{time.perf_counter() - start:.2f} s"


def _row(lab, page, name, build):
    def confirm(condition):
        assert lab.evaluate(page, condition) == "True", condition

    cells = SETUP.format(build), "explorer = inspector.explore(model, **inputs)\nexplorer"
    lab.start(page, f"{name}.ipynb", *cells)
    lab.command(page, "notebook:run-cell-and-select-next")
    plain = _seconds(partial(confirm, "model(**inputs) is not None"))
    node = page.locator(".node > .head").last
    showing = _seconds(partial(lab.command, page, "notebook:run-cell"), node.wait_for)
    click = _seconds(
        partial(node.dispatch_event, "click"), partial(confirm, "explorer.selection is not None")
    )
    lab.evaluate(page, "(first := explorer.report)")
    again = _seconds(
        partial(page.get_by_role("button", name="Capture again").dispatch_event, "click"),
        partial(confirm, "explorer.report is not first"),
    )
    peak = int(lab.evaluate(page, "timing.peak_resident()"))
    lab.command(page, "kernelmenu:shutdown")
    return name, plain, showing, click, again, format_bytes(peak)


def figures():
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(Path(folder)) as lab,
        chromium() as browser,
    ):
        for name, build in MODELS.items():
            with offline_page(browser, 1300, 1200) as page:
                rows.append(_row(lab, page, name, build))
    return table(["Model", "Plain forward", "Showing", "Click", "Capture again", "Peak"], rows)
