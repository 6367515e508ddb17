"""The HTML report against torchviz with `dot`, and the viewer in a real Chromium.

Writing is timed from the live loss to the finished file, by the wall clock, since `dot` is another
process. Opening is from the start of navigation to the first frame with the graph drawn, and a
click from its dispatch to the next frame; both are medians, timed inside the browser. The slowest
kind of click is given, out of selecting a node, a storage and a flame bar, stepping to the next
block of a loop, and each pane's first showing.
"""

import statistics
import tempfile
import time
from pathlib import Path

import torchviz

import inspector
from benchmarks import workloads
from benchmarks.timing import race, table
from tests.support.browser import chromium, offline_page

ROUNDS = 5
CLICKS = (
    ".node > .head",
    ".tensor.charged",
    ".rest > .head, .folded > .head",
    ".flame button:last-child",
    *(f"[role=tab]:nth-child({tab})" for tab in (2, 3, 4, 1)),
)
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
OPENED = f"""window.opened = (async () => {{
    while (!document.querySelector("[data-payload]")?.shadowRoot?.querySelector(".box.node")) {{
        await {NEXT_FRAME};
    }}
    return performance.now();
}})()"""
CLICK = f"""async element => {{
    const start = performance.now();
    element.click();
    await {NEXT_FRAME};
    return performance.now() - start;
}}"""


def in_browser(browser, path):
    """Milliseconds to open and for the slowest click, and what the viewer says is folded."""
    opens, clicks = [], {selector: [] for selector in CLICKS}
    for _ in range(ROUNDS):
        with offline_page(browser) as page:
            page.add_init_script(OPENED)
            page.goto(path.as_uri())
            opens.append(page.evaluate("window.opened"))
            folded = page.locator(".graph .status").inner_text()
            for selector, times in clicks.items():
                times.append(page.locator(selector).last.evaluate(CLICK))
    return statistics.median(opens), max(map(statistics.median, clicks.values())), folded


def against_torchviz(folder):
    model, inputs = workloads.gpt2()
    loss, path = model(**inputs).loss, folder / "loss.html"
    parameters = dict(model.named_parameters())
    contenders = {
        "ours": lambda: inspector.inspect(loss, model).save(path),
        "torchviz": lambda: torchviz.make_dot(loss, parameters, show_saved=True).pipe("svg"),
    }
    ours, theirs = race(contenders, 21, time.perf_counter).values()
    return table(
        ["From GPT-2's loss", "torchviz with `dot`", "HTML report", "Target"],
        [
            ["Time", f"{theirs:.2f} s", f"{ours:.3f} s, {theirs / ours:.1f}× faster", "10× faster"],
            ["File", "", f"{path.stat().st_size / 1000:.0f} KB", "under 400 KB"],
        ],
    )


def in_chromium(folder):
    graphs = {
        "GPT-2": (workloads.gpt2, "under 400 KB"),
        "RNN, 10,000 steps": (workloads.rnn, "opens in 3× GPT-2's time; clicks in 100 ms"),
        "RNN, 100,000 steps": (lambda: workloads.rnn(100_000), "saves, opens, says what it folded"),
    }
    rows, baseline, path = [], None, folder / "report.html"
    with chromium() as browser:
        for name, (build, target) in graphs.items():
            model, inputs = build()
            report = inspector.inspect(model, **inputs)
            start = time.process_time()
            report.save(path)
            saving = time.process_time() - start
            opening, click, folded = in_browser(browser, path)
            baseline = baseline or opening
            opened = f"{opening:.0f} ms, {opening / baseline:.1f}×"
            size = f"{path.stat().st_size / 1000:.0f} KB"
            rows.append([name, f"{saving:.2f} s", size, opened, f"{click:.0f} ms", folded, target])
    header = ["Report", "Advise and save", "File", "Open", "Slowest click", "Status line", "Target"]
    return table(header, rows)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        return f"{against_torchviz(Path(folder))}\n\n{in_chromium(Path(folder))}"
