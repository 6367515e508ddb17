"""slim beside torch's other features."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import inspector
from inspector import examples
from inspector.rewrite import settings
from tests.rewrite.support import (
    FLOATS,
    N,
    assert_same_bits,
    bits,
    forward,
    leaf,
    plain_bytes,
    slim_bytes,
    step,
)
from tests.support.allocator import graph_bytes


def assert_slimmer_and_same(function, leaves):
    assert slim_bytes(function) < plain_bytes(function)
    assert_same_bits(function, leaves)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("make", [lambda: examples.gpt(1, 32), lambda: examples.cnn(2)])
def test_autocast(make, dtype):
    model, *inputs = make()
    inputs = [each[..., :16, :16] if each.dim() == 4 else each for each in inputs]
    run = torch.autocast("cpu", dtype)(lambda: model(*inputs))
    assert_slimmer_and_same(run, list(model.parameters()))


def test_autocast_around_the_block_and_around_backward(mlp, x):
    def run(block):
        with torch.autocast("cpu"):
            loss = forward(block, lambda: mlp(x)).float().sum()
        with torch.autocast("cpu", torch.float16):
            return bits(torch.autograd.grad(loss, x)[0])

    assert run(inspector.slim) == run(nullcontext)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_channels_last(is_frozen):
    model, images, labels = examples.cnn(2)
    model.to(memory_format=torch.channels_last).train(not is_frozen).requires_grad_(not is_frozen)
    images = images.contiguous(memory_format=torch.channels_last).requires_grad_()
    leaves = [images, *(each for each in model.parameters() if each.requires_grad)]
    assert_slimmer_and_same(lambda: model(images, labels), leaves)


def test_a_matmul_that_broadcasts_one_batch_keeps_its_path():
    a, b = torch.randn(1, 70, 300), leaf(5, 300, 33)
    assert_same_bits(lambda: (a @ b).sin(), [b])
    assert_same_bits(lambda: (b.mT @ a.mT).sin(), [b])


def test_settings_that_change_before_backward():
    x, w = leaf(333, 331), leaf(331, 8)

    def run(block):
        torch.set_num_threads(3)
        try:
            with torch.backends.mkldnn.flags(enabled=False):
                loss = forward(block, lambda: (F.silu(F.gelu(x)) @ w).sum())
        finally:
            torch.set_num_threads(1)
        return bits(torch.autograd.grad(loss, w)[0]), torch.get_num_threads()

    assert run(inspector.slim) == run(nullcontext)


def test_backward_on_a_thread_with_an_older_thread_count_leaves_the_count_alone(mlp, x):
    def count_on(pool):
        return pool.submit(torch.get_num_threads).result()

    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as new:
        torch.set_num_threads(2)
        count_on(old)
        torch.set_num_threads(1)
        old.submit(forward(inspector.slim, lambda: mlp(x).sum()).backward).result()
        assert (count_on(old), count_on(new)) == (2, 1)


def test_a_cuda_step_is_replayed_without_the_settings_of_the_cpu():
    noted = settings.current(torch.device("cuda"))
    torch.set_num_threads(2)
    try:
        with settings.applied(noted):
            assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_retain_graph_keeps_the_savings(mlp, x):
    def after_one_backward():
        loss = forward(inspector.slim, lambda: mlp(x).sum())
        first = torch.autograd.grad(loss, x, retain_graph=True)
        torch.autograd.grad(loss, mlp[4].weight, retain_graph=True)
        assert bits(first[0]) == bits(torch.autograd.grad(loss, x, retain_graph=True)[0])
        return loss

    assert graph_bytes(after_one_backward) == slim_bytes(lambda: mlp(x))


def test_a_second_backward_gets_torchs_error(mlp, x):
    loss = forward(inspector.slim, lambda: mlp(x).sum())
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("where", ["inside", "outside"])
def test_a_gradient_penalty(mlp, x, where):
    def penalty(block):
        with block():
            torch.manual_seed(1)
            loss = mlp(x).square().sum()
            if where == "inside":
                return torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()

    blocks = inspector.slim, nullcontext
    slimmed, plain = (torch.autograd.grad(penalty(each), list(mlp.parameters())) for each in blocks)
    assert list(map(bits, slimmed)) == list(map(bits, plain))
    assert graph_bytes(partial(penalty, inspector.slim)) <= graph_bytes(
        partial(penalty, nullcontext)
    )


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("slim_inside", [False, True])
def test_checkpointing(mlp, x, reentrant, slim_inside):
    def run(block):
        x.grad = None
        mlp.zero_grad()
        inner = inspector.slim()(mlp) if slim_inside and block is inspector.slim else mlp
        forward(
            block, lambda: mlp(checkpoint(inner, x.sin(), use_reentrant=reentrant))
        ).sum().backward()
        return [bits(each.grad) for each in (x, *mlp.parameters())]

    assert run(inspector.slim) == run(nullcontext)


@pytest.mark.parametrize("hooks_outside", [False, True])
def test_the_users_saved_tensor_hooks_see_every_save(mlp, x, hooks_outside):
    def run(block):
        seen = []

        def pack(tensor):
            seen.append(bits(tensor))
            return tensor.detach()

        hooks = partial(torch.autograd.graph.saved_tensors_hooks, pack, lambda tensor: tensor)
        outer, inner = (hooks, block) if hooks_outside else (block, hooks)
        return step(outer, lambda: forward(inner, lambda: mlp(x)), [x]), seen

    assert run(inspector.slim) == run(nullcontext)


def test_tensor_and_module_hooks(mlp, x):
    mlp[2].register_forward_hook(lambda module, inputs, output: output.mul_(2))
    mlp[1].register_full_backward_hook(lambda module, into, out: (into[0] * 3,))
    mlp[0].register_forward_hook(
        lambda module, inputs, output: output.register_hook(torch.neg) and None
    )
    assert_slimmer_and_same(lambda: mlp(x), [x, *mlp.parameters()])


def test_a_custom_function_gets_its_own_tensors_back(x):
    class Tagged(torch.autograd.Function):
        @staticmethod
        def forward(ctx, tensor):
            tensor.factor = 3
            ctx.save_for_backward(tensor)
            return tensor * 3

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0].factor

    assert_same_bits(lambda: Tagged.apply(x.relu()).sin(), [x])


def test_a_compiled_region_stays_compiled_and_is_left_alone(mlp, x):
    graphs, runs = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *args: runs.append(1) or graph(*args)

    compiled = torch.compile(mlp, backend=backend)
    plain = plain_bytes(lambda: compiled(x))
    assert slim_bytes(lambda: compiled(x)) == plain
    assert slim_bytes(lambda: F.dropout(compiled(x))) == plain + FLOATS // 32
    assert (len(graphs), len(runs)) == (1, 3)


@pytest.mark.parametrize("breaks", [False, True])
def test_slim_inside_a_compiled_function_changes_nothing(mlp, x, breaks):
    slim = inspector.slim

    def function():
        with slim():
            if breaks:
                torch._dynamo.graph_break()
            return mlp(x)

    compiled = torch.compile(function, backend="eager", fullgraph=not breaks)
    assert step(nullcontext, compiled, [x]) == step(nullcontext, lambda: mlp(x), [x])
    assert not torch._C._len_torch_function_stack()


@pytest.mark.parametrize("how", ["function", "compiled autograd"])
def test_a_compiled_backward(mlp, x, how):
    compiler = torch.compile(backend="eager")

    def run(block):
        x.grad = None
        loss = forward(block, lambda: F.avg_pool1d(mlp(x), 2).sum())
        if how == "function":
            compiler(lambda loss: loss.backward())(loss)
        else:
            with torch._dynamo.compiled_autograd._enable(compiler):
                loss.backward()
        torch._dynamo.reset()
        return bits(x.grad)

    assert run(nullcontext) == run(inspector.slim)


def test_torch_func_and_forward_mode(mlp, x):
    mlp.eval()

    def dual():
        with torch.autograd.forward_ad.dual_level():
            output = mlp(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
            return torch.autograd.forward_ad.unpack_dual(output).tangent

    assert_same_bits(dual, [x])
    assert_same_bits(lambda: torch.func.grad(lambda t: mlp(t).square().sum())(x.sin()), [x])
    assert_same_bits(lambda: torch.vmap(mlp)(x.sin()).sin(), [x])


def test_backward_under_vmap_and_inference_mode(mlp, x):
    def run(block):
        output = forward(block, lambda: mlp(x).sum(0)[:3])
        backward = partial(torch.autograd.grad, output, x, retain_graph=True)
        found = [
            *backward(torch.eye(3), is_grads_batched=True),
            *torch.vmap(backward)(torch.eye(3)),
        ]
        ones = torch.ones(3)
        with torch.inference_mode():
            return list(map(bits, [*found, *backward(ones)]))

    assert run(inspector.slim) == run(nullcontext)


def test_subclasses_sparse_and_complex_tensors(mlp, x):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            return result * 2 if func is F.gelu else result

    sparse = torch.eye(N).to_sparse()
    assert_same_bits(lambda: mlp(x.sin().as_subclass(Doubling)).as_subclass(torch.Tensor), [x])
    assert_same_bits(lambda: torch.sparse.mm(sparse, x.relu()).sin(), [x])
    assert_same_bits(lambda: (torch.fft.rfft(x.sin()).conj()[:, :4] * x[:, :4]).abs(), [x])


def test_a_dispatch_mode_sees_only_the_users_ops(x):
    def flops(block):
        loss = forward(block, lambda: (x[None] @ x[None]).softmax(-1).sum())
        with FlopCounterMode(display=False) as counter:
            loss.backward()
        return counter.get_total_flops()

    assert flops(inspector.slim) == flops(nullcontext)


def test_threads_have_their_own_blocks(mlp, x):
    mlp.eval()
    barrier = threading.Barrier(3)

    def run(block):
        with block():
            barrier.wait()
            loss = mlp(x).sum()
            barrier.wait()
        kept = inspector.inspect(loss).activation_bytes
        return bits(torch.autograd.grad(loss, x)[0]), kept

    with ThreadPoolExecutor(3) as pool:
        first, second, plain = pool.map(run, [inspector.slim, inspector.slim, nullcontext])
    assert first == second and first[0] == plain[0]
    assert first[1] < plain[1] == plain_bytes(lambda: mlp(x))


def test_a_graph_from_another_thread_is_left_alone(x):
    def continue_from(h):
        with inspector.slim():
            return h.sum()

    for _ in range(10):
        x.neg()
    with ThreadPoolExecutor(1) as pool:
        h = x.relu().neg()
        pool.submit(continue_from, h).result()
    assert inspector.inspect(h).activation_bytes == FLOATS


def test_a_lazy_clone_stays_lazy(x):
    def function():
        h = x @ x
        return h.sin() + torch._lazy_clone(h).sin()

    assert slim_bytes(function) <= plain_bytes(function)
    assert_same_bits(function, [x])
