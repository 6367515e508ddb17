"""A report of a slimmed model shows what is really held."""

import pytest
import torch

import inspector
from inspector import examples
from tests.support.allocator import graph_bytes
from tests.support.cases import CASES, case


def slim_inside(function, *inputs):
    return inspector.inspect(inspector.slim()(function), *inputs)


def slim_outside(function, *inputs):
    with inspector.slim():
        return inspector.inspect(function, *inputs)


def recording_outside(function, *inputs):
    with inspector.record() as recording, inspector.slim():
        function(*inputs).backward()
    return recording.report


def recording_inside(function, *inputs):
    with inspector.slim(), inspector.record() as recording:
        loss = function(*inputs)
    del loss
    return recording.report


def padded():
    def function(x):
        h = torch.nn.functional.pad(x + 1, (1, 1, 1, 1), "reflect").flatten()
        h[torch.arange(512)] = 0
        return h.view(-1, 2).sin()[:, 0].relu_().sum()

    return function, torch.randn(2, 4, 16, 16, requires_grad=True)


@pytest.mark.parametrize(
    "capture", [slim_inside, slim_outside, recording_outside, recording_inside]
)
@pytest.mark.parametrize("make", [lambda: examples.gpt(2, 32), lambda: examples.cnn(2), padded])
def test_every_nesting_equals_the_allocator(make, capture):
    model, *inputs = make()
    report = capture(model, *inputs)
    assert report.activation_bytes == graph_bytes(lambda: inspector.slim()(model)(*inputs))
    assert not report.at_least


@pytest.mark.parametrize("name", [name for name in CASES if "compile" not in name])
def test_the_reported_cases_equal_the_allocator_and_never_grow(name):
    function, inputs = case(name)
    plain = inspector.inspect(function, *inputs).activation_bytes
    slimmed = slim_inside(function, *inputs).activation_bytes
    function, inputs = case(name)
    assert plain >= slimmed == graph_bytes(lambda: inspector.slim()(function)(*inputs))
