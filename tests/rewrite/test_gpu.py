from contextlib import contextmanager, nullcontext

import pytest
import torch

import inspector
from inspector import examples
from tests.rewrite.support import assert_same_bits

pytestmark = pytest.mark.gpu


@pytest.fixture(params=[examples.gpt, examples.cnn])
def example(request):
    model, *inputs = request.param()
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield model.cuda(), [each.cuda() for each in inputs]


@contextmanager
def no_waiting_for_the_device():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("autocast", [False, True])
def test_the_same_bits(example, autocast):
    model, inputs = example
    run = torch.autocast("cuda", enabled=autocast)(lambda: model(*inputs))
    assert_same_bits(run, list(model.parameters()))


def test_fewer_bytes(example):
    model, inputs = example

    def held(block):
        start = torch.cuda.memory_allocated()
        with block():
            loss = model(*inputs)
        return torch.cuda.memory_allocated() - start - loss.nbytes

    held(nullcontext)
    assert held(inspector.slim) < 0.8 * held(nullcontext)


def test_no_host_sync():
    model, images, _ = examples.cnn()
    stages, images = model.stages.cuda(), images.cuda()
    stages(images).sum().backward()
    with no_waiting_for_the_device():
        with inspector.slim(), torch.autocast("cuda"):
            loss = torch.dropout(stages(images), 0.1, True).relu().max(1).values.sum()
        loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in stages.parameters())


def test_verify(example):
    model, inputs = example
    trial = next(t for t in inspector.verify(model, *inputs) if t.name == "all of slim")
    assert trial.effect == "identical" and trial.peak_after < trial.peak_before
