"""Capture against CUDA's allocator. Imports no renderer, so that a bare GPU machine runs it."""

import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from inspector import examples
from inspector.capture.estimating import capture_estimate
from inspector.capture.run import capture_call
from inspector.capture.step import capture_step
from inspector.graph.totals import activation_bytes, bytes_by_device, peak
from tests.support.programs import PROGRAMS

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]


def requested():
    gc.collect()
    return torch.cuda.memory_stats()["requested_bytes.all.current"]


def assert_exact(function, *arguments):
    function(*arguments)  # cuBLAS and cuDNN allocate their workspaces once.
    start = requested()
    loss = function(*arguments).float() + 0
    expected = requested() - start - loss.nbytes
    graph = capture_call(function, arguments, {})
    assert bytes_by_device(graph).get("cuda:0", 0) == expected
    return graph


def names(graph):
    return {node.name for node in graph.nodes}


def on_gpu(build):
    return [each.cuda() for each in build()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    function, arguments = PROGRAMS[name]("cuda")
    assert_exact(function, *arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    model, tokens = on_gpu(examples.gpt)
    graph = assert_exact(torch.autocast("cuda", dtype)(lambda tokens: model(tokens)), tokens)
    assert f"torch.{graph.environment['autocast']}" == str(dtype)


@pytest.mark.parametrize(
    ("enabled", "node"), [(True, "CudnnBatchNormBackward0"), (False, "NativeBatchNormBackward0")]
)
def test_cudnn_selects_the_batch_norm_node(enabled, node):
    with torch.backends.cudnn.flags(enabled=enabled):
        graph = assert_exact(*on_gpu(examples.cnn))
    assert node in names(graph) and graph.environment["cudnn"] is enabled


@pytest.mark.parametrize(
    "backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
)
def test_attention(backend):
    x = torch.randn(2, 4, 256, 64, device="cuda", dtype=torch.float16, requires_grad=True)
    with sdpa_kernel(backend):
        assert_exact(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1).sum(), x)


def test_dropout_keeps_a_byte_an_element():
    x = torch.randn(1024, device="cuda", requires_grad=True)
    assert activation_bytes(assert_exact(lambda x: F.dropout(x).sum(), x)) == 1024


def test_offloaded_copies_are_counted_on_the_host_alone():
    def run(x):
        with torch.autograd.graph.save_on_cpu():
            return x.exp().sum()

    graph = assert_exact(run, torch.randn(1024, device="cuda", requires_grad=True))
    assert (activation_bytes(graph), bytes_by_device(graph)) == (0, {"cpu": 4096})


@pytest.mark.parametrize("build", [examples.gpt, examples.cnn])
def test_the_peak(build):
    model, *inputs = on_gpu(build)
    model(*inputs).backward()
    model.zero_grad()
    graph = capture_step(model, tuple(inputs), {})
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    model(*inputs).backward()
    assert peak(graph).nbytes == pytest.approx(torch.cuda.max_memory_allocated() - start, rel=0.02)


def test_an_estimate():
    model, tokens = on_gpu(examples.gpt)
    expected = activation_bytes(assert_exact(model, tokens))
    assert activation_bytes(capture_estimate(model, (tokens,), {})) == pytest.approx(
        expected, rel=0.01
    )


def test_nothing_waits_for_the_device_and_its_generator_is_restored():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout()).cuda()
    x, state = torch.ones(4, 8, device="cuda"), torch.cuda.get_rng_state()
    torch.cuda.set_sync_debug_mode("error")
    try:
        capture_call(model, (x,), {})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(torch.cuda.get_rng_state(), state)
