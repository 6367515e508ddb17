import re
from collections import Counter

import pytest
import torch
import torchviz
from torch import nn
from torch.utils.checkpoint import checkpoint

import inspector
from inspector import InspectorError, examples
from tests.support.cases import SavedExp, SquareSavingNone, leaf

pytestmark = pytest.mark.filterwarnings("ignore:distutils")

BOX = re.compile(r'\t(\S+) \[label=(?:"((?:[^"\\]|\\.)*)"|([^ \]]+))', re.DOTALL)
ARROW = re.compile(r"\t(\S+) -> (\S+)(.*)")
COST = re.compile(r"\n([\d.]+ \w*B|parameter|input)$")


def labels(digraph):
    boxes = filter(None, map(BOX.match, digraph.body))
    return {box[1]: (box[2] or box[3]).replace("\\n", "\n") for box in boxes}


def structure(digraph):
    """Each box and arrow, known by its label and those around it, whatever its name."""
    arrows = [arrow.groups() for arrow in map(ARROW.match, digraph.body) if arrow]
    marks = {name: COST.sub("", label) for name, label in labels(digraph).items()}
    plain = Counter(marks.values())
    for _ in range(4):
        around = {name: [] for name in marks}
        for start, end, style in arrows:
            around[start].append(("to", marks[end], style))
            around[end].append(("from", marks[start], style))
        marks = {name: hash((mark, *sorted(around[name]))) for name, mark in marks.items()}
    return plain, Counter((marks[start], marks[end], style) for start, end, style in arrows)


def gpt():
    model = examples.GPT(64, 32, 2, 2)
    return model(torch.randint(64, (2, 9))), dict(model.named_parameters())


def views_and_several_outputs():
    x = leaf(4, 4)
    y = x * x
    return (y[0], y.exp(), x.t(), *y.chunk(2), x), {"x": x}


def lstm():
    model = nn.LSTM(4, 4)
    return model(torch.randn(3, 1, 4))[0], dict(model.named_parameters())


@pytest.mark.parametrize("build", [gpt, views_and_several_outputs, lstm, lambda: (leaf(2), None)])
def test_nodes_and_edges_are_torchvizs(build):
    arguments = build()
    assert structure(inspector.make_dot(*arguments)) == structure(torchviz.make_dot(*arguments))


@pytest.mark.parametrize("options", [(True, False, 50), (False, True, 50), (True, True, 7)])
def test_attributes_and_saved_tensors_are_torchvizs(options):
    x, weight = leaf(4, 8), leaf(3, 8)
    loss = (nn.functional.linear(x, weight) + 1).sin().mean(0)
    ours, theirs = (
        draw(loss, {"x": x}, *options) for draw in (inspector.make_dot, torchviz.make_dot)
    )
    assert structure(ours)[0] == structure(theirs)[0]


def test_bytes_and_colour_are_added():
    digraph = inspector.make_dot(leaf(256).exp()[:64].tanh().sum())
    assert {"ExpBackward0\n1.0 KiB", "TanhBackward0\n256 B"} <= set(labels(digraph).values())
    assert len(set(re.findall(r'fillcolor="(#\w+)"', digraph.source))) == 2
    assert "1.2 KiB kept for backward" in digraph.source


def test_a_custom_functions_tensors_are_always_drawn():
    assert inspector.make_dot(SavedExp.apply(leaf(256)).sum()).source.count("=orange") == 1


def test_a_saved_none_is_an_empty_slot():
    loss = SquareSavingNone.apply(leaf(4) + 1).sum()
    with pytest.raises(AttributeError):
        torchviz.make_dot(loss)
    assert "saved_tensors[1]\nempty" in labels(inspector.make_dot(loss)).values()


def test_a_deep_graph_is_folded():
    x = leaf(256)
    for _ in range(1500):
        x = x.tanh()
    with pytest.raises(RecursionError):
        torchviz.make_dot(x)
    digraph = inspector.make_dot(x)
    assert len(labels(digraph)) <= 60
    assert "1.5 MiB kept for backward" in digraph.source and "folded" in digraph.source


def test_two_saves_of_one_storage_are_one_box():
    source = inspector.make_dot(leaf(16, 16).tanh().t().sin().sum(), show_saved=True).source
    assert (source.count("=orange"), source.count("dir=none")) == (1, 2)


def test_freed_and_overwritten_graphs_are_drawn():
    y = leaf(4).exp()
    y.add_(1)
    assert "[modified]" in inspector.make_dot(y, show_attrs=True, show_saved=True).source
    loss = SavedExp.apply(leaf(4)).sum()
    loss.backward()
    assert "saved_tensors\nfreed" in labels(inspector.make_dot(loss)).values()


def test_no_checkpoint_is_rerun():
    runs = []

    def block(x):
        runs.append(None)
        return SavedExp.apply(x).sin()

    loss = checkpoint(block, leaf(4), use_reentrant=False).sum()
    assert "recomputed" in inspector.make_dot(loss, show_attrs=True, show_saved=True).source
    assert len(runs) == 1


def test_bad_arguments_get_a_sentence():
    with pytest.raises(InspectorError, match="named_parameters"):
        inspector.make_dot(leaf(2).exp(), nn.Linear(2, 2).parameters())
    with pytest.raises(InspectorError, match="no tensor"):
        inspector.make_dot("loss")
