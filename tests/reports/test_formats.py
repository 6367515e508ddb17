import copy
import csv
import pickle
import re
import sys
from collections import OrderedDict

import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console
from torch import nn

import inspector
from inspector import InspectorError, examples
from inspector.graph.sizes import format_bytes
from tests.support.allocator import graph_bytes


def test_the_first_screen_says_how_much_where_and_what_to_do(report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    lines = str(report).splitlines()
    assert lines[0].startswith(f"GPT: {format_bytes(report.activation_bytes)} kept for backward")
    screen = "\n".join(lines[:24])
    assert f"Peak {format_bytes(report.peak_bytes)}" in screen
    assert "blocks.{0-2}.attn" in screen
    assert format_bytes(report.suggestions[0].bytes_freed) in screen.partition("What to do")[2]
    assert max(map(len, lines)) <= 100


def test_problems_come_first():
    def overwrite(x):
        y = x.exp()
        y += 1
        return y.sum()

    text = str(inspector.inspect(overwrite, torch.randn(64, requires_grad=True)))
    assert text.index("Problems") < text.index("y += 1") < text.index("Where")


def test_a_terminal_gets_colour_and_a_string_none(report, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    console = Console(force_terminal=True, color_system="standard", no_color=False)
    with console.capture() as captured:
        console.print(report)
    assert "\x1b[" in captured.get()
    assert "\x1b" not in str(report)


def test_a_notebook_gets_the_viewer_and_the_text(report):
    data, _ = DisplayFormatter().format(report)
    assert set(data) == {"text/html", "text/plain"}
    assert "<iframe" in data["text/html"]
    assert data["text/plain"] == str(report)


def test_show_displays_once_with_its_options(report, monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    assert report.show(pane="tensors", node=report.nodes[1], height=481) is None
    (data, _), *others = map(DisplayFormatter().format, shown)
    assert "481" in data["text/html"] and not others
    assert data["text/plain"] == str(report)


def test_show_prints_outside_a_notebook(report, capsys, monkeypatch):
    monkeypatch.setattr("IPython.InteractiveShell.initialized", lambda: False)
    report.show()
    assert capsys.readouterr().out == f"{report}\n"


def test_reports_pickle_and_have_a_short_repr(report):
    for twin in (pickle.loads(pickle.dumps(report)), copy.deepcopy(report)):
        assert twin.graph == report.graph and twin.findings == report.findings
    assert (
        repr(report) == f"<Report 'GPT': {format_bytes(report.activation_bytes)} kept for backward>"
    )
    assert max(len(repr(each)) for each in (*report.nodes, *report.storages, report.graph)) < 200


def test_caveats_are_stated():
    x, mask = torch.randn(256, requires_grad=True), torch.randn(256)
    loss = (x * mask).sum()
    assert "1.0 KiB of the total may be inputs" in str(inspector.inspect(loss))
    loss.backward()
    assert "already freed" in str(inspector.inspect(loss))
    with pytest.raises(ZeroDivisionError), inspector.record() as recording:
        loss = x.exp().sum()
        1 / 0  # noqa: B018
    assert "Partial" in str(recording.report)


def test_what_cannot_be_seen_makes_the_total_a_lower_bound(report):
    node = report.nodes[-1]
    hidden = replace(report.nodes[0].saved[0], state="opaque", storage=None)
    graph = replace(report.graph, nodes=(*report.nodes[:-1], replace(node, saved=(hidden,))))
    text = str(inspector.Report(graph, report.findings))
    assert text.startswith("GPT: at least ")
    assert f"kept by {node.name}" in text


def test_an_estimate_says_so():
    estimate = inspector.estimate(nn.Tanh(), torch.randn(256, requires_grad=True))
    assert "an estimated 1.0 KiB" in str(estimate)
    assert estimate.peak_bytes is None


def test_offloaded_bytes_are_shown_apart():
    report = inspector.inspect(lambda x: x.exp().tanh().sum(), torch.randn(256, requires_grad=True))
    first = next(storage for storage in report.storages if storage.kind == "activation")
    storages = [
        replace(s, offloaded=True) if s is first else replace(s, device="cuda:0")
        for s in report.graph.storages
    ]
    graph = replace(report.graph, storages=tuple(storages))
    text = " ".join(str(inspector.Report(graph, report.findings)).split())
    assert "1.0 KiB on cpu" in text and "1.0 KiB on cuda:0" in text
    assert "leaves out 1.0 KiB that is offloaded" in text


def test_the_csv_and_the_frame_add_up_to_the_allocator(tmp_path):
    model, tokens = examples.GPT(64, 32, 2, 2), torch.randint(64, (2, 17))
    report = inspector.inspect(model, tokens)
    expected = graph_bytes(lambda: model(tokens))
    with report.save(tmp_path / "step.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == sum(len(node.saved) for node in report.nodes)
    assert sum(int(row["activation_bytes"]) for row in rows) == expected
    frame = report.to_pandas()
    assert list(frame.columns) == list(rows[0])
    by_module = frame.groupby("module").activation_bytes.sum()
    assert by_module.sum() == expected
    assert by_module["blocks.0.mlp.1"] == 2 * 16 * 128 * 4


def test_to_pandas_names_the_missing_package(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InspectorError, match="pip install pandas"):
        report.to_pandas()


def test_markdown_has_tables_and_code_to_paste(report):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(report.to_markdown())
    assert sum(token.type == "table_open" for token in tokens) == 4
    code = [token.content.strip() for token in tokens if token.type == "fence"]
    assert code == [suggestion.code.strip() for suggestion in report.suggestions[:10]]


def test_a_wide_model_is_cut_short_and_says_so(tmp_path):
    layers = OrderedDict((f"layer{'x' * 300}{index}", nn.Tanh()) for index in range(400))
    x = torch.randn(256, requires_grad=True)
    report = inspector.inspect(nn.Sequential(layers), x)
    assert "and 395.0 KiB in 395 more rows" in str(report)
    assert len(report.to_markdown()) < 65_536
    source = report.save(tmp_path / "step.dot").read_text()
    assert len(re.findall(r"^\t\d+ \[", source, re.MULTILINE)) <= 60
    assert "folded" in source
