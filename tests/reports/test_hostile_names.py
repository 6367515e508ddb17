"""Whatever a module, a line or a title is called, it stays text in every format."""

import csv
import re
from collections import OrderedDict
from xml.etree import ElementTree

import pytest
import torch
from markdown_it import MarkdownIt
from msgspec.structs import replace
from torch import nn

import inspector
from inspector.graph.findings import Findings, Problem, Suggestion
from inspector.graph.model import Source

PRINTABLE = [
    "<script>alert(1)</script>",
    "</details><img src=x>",
    "[bold red]x[/] :smile:",
    "![a](//b) @everyone #1",
    "a|b\\|c",
    "``` `x` **y** $z$",
    '"]; x -> y [label="',
    "\\N\\G\\l &amp; \\",
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "+A1",
    "模型 é 🙂",
]
CONTROLS = ["\x1b[2Jx\x9b", "a\n# b\r\t=1", "a\x00\u202eb"]
every_name = pytest.mark.parametrize("name", PRINTABLE + CONTROLS, ids=ascii)


def named(name, length=8):
    """A report with the name as its title, as a module, and in its findings."""
    model = nn.Sequential(OrderedDict([(name, nn.Tanh())]))
    graph = inspector.inspect(model, torch.randn(length, requires_grad=True)).graph
    source = Source(name, 1, name, name)
    nodes = tuple(replace(node, source=source) for node in graph.nodes)
    suggestion = Suggestion("rule", f"Do {name}", f"Why {name}", 1, "identical", name, (), source)
    findings = Findings((suggestion,), (Problem("kind", f"In {name}", (source,), ()),), 1, {})
    environment = {"device": name, name: length}
    return inspector.Report(
        replace(graph, title=name, nodes=nodes, environment=environment), findings
    )


def report_and_diff(name):
    return named(name), inspector.diff(named(name), named(name, 16))


@every_name
def test_terminal(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for result in report_and_diff(name):
        text = str(result)
        assert all(line.isprintable() for line in text.split("\n"))
        assert name in CONTROLS or text.count(name.strip()) >= 3


@every_name
def test_the_gate(name):
    with pytest.raises(AssertionError) as failure:
        report_and_diff(name)[1].fail_above(0)
    assert all(line.isprintable() for line in str(failure.value).split("\n"))


def markdown_shape(result):
    """The elements that the Markdown makes, apart from text, and its code spans."""
    blocks = MarkdownIt("gfm-like", {"linkify": False}).parse(result.to_markdown())
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert not re.search(r"[@#$]|:smile:", prose), "GitHub would act on these"
    spans = [token.content.strip() for token in tokens if token.type == "code_inline"]
    return [token.type for token in tokens if token.type not in ("text", "code_inline")], spans


@every_name
def test_markdown(name):
    for hostile, harmless in zip(report_and_diff(name), report_and_diff("plain"), strict=True):
        elements, spans = markdown_shape(hostile)
        assert elements == markdown_shape(harmless)[0]
        assert name in CONTROLS or name.strip() in spans


@every_name
def test_csv(name, tmp_path):
    with named(name).save(tmp_path / "a.csv").open(newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    assert not any(re.match(r"\s*[-=+@]|[\t\r]", cell) for row in rows for cell in row.values())
    assert name in CONTROLS or rows[-1]["module"].removeprefix("'") == name


def svg_texts(data):
    svg = ElementTree.fromstring(data)
    boxes = svg.findall(".//{*}g[@class='node']")
    return len(boxes), [
        text.text.replace("\xa0", " ").strip() for text in svg.findall(".//{*}text")
    ]


@pytest.mark.dot
@every_name
def test_graphviz(name, tmp_path):
    boxes, texts = svg_texts(named(name).save(tmp_path / "a.svg").read_bytes())
    assert boxes == 2
    assert name in CONTROLS or name.strip() in texts

    x = torch.randn(4, requires_grad=True)
    boxes, texts = svg_texts(inspector.make_dot(x.exp(), {name: x}).pipe(format="svg"))
    assert boxes == 4
    assert name in CONTROLS or name.strip() in texts


def test_a_file_name_that_is_not_utf8(tmp_path):
    function = eval(compile("lambda x: x.exp()", "caf\udce9.py", "eval"))
    inspector.inspect(function, torch.ones(8, requires_grad=True)).save(tmp_path / "step.json")
    assert inspector.load(tmp_path / "step.json").nodes[-1].source.file == "caf?.py"


@every_name
def test_json_and_html(name, tmp_path):
    report = named(name)
    assert inspector.load(report.save(tmp_path / "a.json")).nodes[-1].module == name
    pages = [each.save(tmp_path / "a.html").read_text("utf-8") for each in (report, named("plain"))]
    assert len({(page.count("<script"), page.count("<img")) for page in pages}) == 1
