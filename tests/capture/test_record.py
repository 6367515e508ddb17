import pytest
import torch
from torch import nn

import inspector
from tests.support.cases import leaf


def test_the_largest_graph_before_any_backward_is_reported():
    x = leaf(100)
    with inspector.record() as recording:
        for size in (10, 100, 50):
            x[:size].exp().sum().backward()
    report = recording.report
    assert (report.activation_bytes, report.freed, report.partial) == (400, False, False)


def test_without_backward_the_graph_at_the_end_is_reported():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(4, 8)
    with inspector.record() as recording:
        output = model(x)
    assert recording.report.activation_bytes == output.nbytes
    assert recording.report.nodes[-1].module == "1"


def test_running_out_of_memory_leaves_the_graph_so_far():
    def forward(x):
        hidden = x.exp().tanh()
        return hidden + torch.empty(2**60)

    x = leaf(100)
    with pytest.raises(RuntimeError), inspector.record() as recording:
        forward(x)
    assert (recording.report.partial, recording.report.activation_bytes) == (True, 800)


def test_recordings_nest():
    x = leaf(100)
    with inspector.record() as outer:
        hidden = x.exp()
        with inspector.record() as inner:
            loss = hidden.tanh().sum()
        loss.backward()
    assert (outer.report.activation_bytes, inner.report.activation_bytes) == (800, 400)


def test_a_report_is_refused_while_recording_and_without_a_graph():
    with inspector.record() as recording, pytest.raises(ValueError, match="still running"):
        _ = recording.report
    with pytest.raises(ValueError, match="no autograd graph"):
        _ = recording.report
