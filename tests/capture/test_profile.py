import subprocess
import sys

import pytest
import torch
from torch import nn

import inspector
from inspector import examples
from inspector.graph import totals
from tests.support.allocator import allocation
from tests.support.programs import PROGRAMS


def true_peak(function, arguments):
    return allocation(lambda: function(*arguments).backward()).peak


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_peak_matches_the_allocator(name):
    function, arguments = PROGRAMS[name]()
    report = inspector.profile(function, *arguments)
    assert report.peak_bytes == pytest.approx(true_peak(function, arguments), rel=0.02)


def test_the_timeline_follows_the_nodes_and_says_what_is_alive():
    model, tokens = examples.gpt(2, 32)
    report = inspector.profile(model, tokens)
    timeline = report.graph.timeline
    forward = [moment.node for moment in timeline if moment.phase == "forward" and moment.node]
    backward = [moment.node for moment in timeline if moment.phase == "backward"]
    assert forward == sorted(forward) and backward == sorted(backward, reverse=True)
    assert max(moment.activations for moment in timeline) == report.activation_bytes
    assert timeline[-1].gradients == sum(parameter.nbytes for parameter in model.parameters())
    assert report.peak_bytes == true_peak(model, [tokens])


def test_existing_gradients_do_not_lower_the_peak():
    model, x = nn.Linear(256, 256), torch.randn(1, 256)
    model(x).sum().backward()
    assert inspector.profile(lambda: model(x).sum()).peak_bytes > model.weight.nbytes


def test_outputs_and_caches_are_shown_apart():
    class Caching(nn.Linear):
        def forward(self, x):
            logits = super().forward(x)
            self.cache = logits.detach().repeat(2, 1)
            return {"loss": logits.tanh().sum(), "logits": logits}

    report = inspector.profile(Caching(8, 100), torch.randn(1, 8))
    assert (report.activation_bytes, totals.lingering_bytes(report.graph)) == (400, 800 + 400 + 4)


def test_only_profile_measures_a_peak():
    model, tokens = examples.gpt(1, 4)
    assert inspector.inspect(model, tokens).peak_bytes is None
    assert inspector.estimate(model, tokens).peak_bytes is None
    assert inspector.profile(model, tokens).peak_bytes


def test_a_first_profile_prints_nothing_and_does_not_import_the_compiler():
    program = (
        "import sys, torch, inspector;"
        "inspector.profile(torch.nn.Linear(4, 1), torch.ones(4));"
        "assert 'torch._dynamo' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
