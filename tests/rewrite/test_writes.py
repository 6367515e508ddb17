"""A write to a kept tensor, or to a recipe's input, gives the right gradient or torch's error."""

import threading
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import inspector
from inspector.rewrite import lingering
from tests.rewrite.support import IN_PLACE, N, bits, leaf
from tests.support.allocator import graph_bytes


def on_another_thread(tensor):
    thread = threading.Thread(target=lambda: tensor.data.mul_(2))
    thread.start()
    thread.join()


def optimizer_step(tensor, **options):
    tensor.grad = torch.ones_like(tensor)
    torch.optim.Adam([tensor], lr=0.5, **options).step()
    tensor.grad = None


def unseen(tensor):
    with torch._C.DisableTorchFunction():
        tensor.data.neg_()


WRITES = {
    "in place": lambda t: t.detach().mul_(2),
    "view": lambda t: t.detach()[3:5].zero_(),
    "data": lambda t: t.data.mul_(2),
    "new data": lambda t: setattr(t, "data", t.data * 2),
    "rows swapped": lambda t: t.data.copy_(t.data.flip(0)),
    "one element": lambda t: t.data.view(-1)[-1].add_(1),
    "numpy": lambda t: t.detach().numpy().__imul__(2),
    "out": lambda t: torch.add(t.detach(), 1, out=t.detach()),
    "foreach": lambda t: torch._foreach_add_([t.detach()], 1),
    "thread": on_another_thread,
    "unseen": unseen,
}
STEPS = {"optimizer": optimizer_step, "fused optimizer": lambda t: optimizer_step(t, fused=True)}


def gradients(block, program, write, when):
    """`program(x, w)` returns a loss, and the tensor to write to."""
    torch.manual_seed(0)
    x, w = leaf(N, N), nn.Parameter(torch.randn(N, N))
    with block():
        loss, victim = program(x, w)
        if when == "inside":
            write(victim)
    if when == "after":
        write(victim)
    del victim
    try:
        return [bits(each) for each in torch.autograd.grad(loss, [x, w], allow_unused=True)]
    except RuntimeError as error:
        assert IN_PLACE in str(error)
        return "error"


def cast_weight(x, w):
    with torch.autocast("cpu"):
        return F.linear(x, w).float().sum(), w


def small_bias(x, w):
    bias = nn.Parameter(torch.ones(N))
    return (((x @ w).sin() + bias) @ w).sum(), bias


def cloned_weight(x, w):
    return (x @ w.clone()).sum(), w


@pytest.mark.parametrize("when", ["inside", "after"])
@pytest.mark.parametrize("write", WRITES | STEPS)
def test_a_weight_whose_cast_is_redone(write, when):
    right = gradients(nullcontext, cast_weight, None, "never")
    found = gradients(inspector.slim, cast_weight, (WRITES | STEPS)[write], when)
    is_seen = when == "inside" and write not in ("thread", "unseen")
    assert found == (right if is_seen or write == "new data" else "error")


@pytest.mark.parametrize("when", ["inside", "after"])
@pytest.mark.parametrize("write", WRITES | STEPS)
@pytest.mark.parametrize("program", [small_bias, cloned_weight])
def test_a_parameter_that_plain_autograd_lets_change(program, write, when):
    right = gradients(nullcontext, program, None, "never")
    assert gradients(inspector.slim, program, (WRITES | STEPS)[write], when) == right


def kept_source(x, w):
    h = x @ w
    return (F.gelu(h) @ w).sum(), h


def kept_result(x, w):
    h = F.gelu(x @ w)
    return (h @ w).sum(), h


def kept_mask(x, w):
    h = (x @ w).relu()
    return h.sum(), h


@pytest.mark.parametrize("when", ["inside", "after"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("program", [kept_source, kept_result, kept_mask])
def test_a_kept_tensor(program, write, when):
    """Where plain autograd misses the write and is wrong, slim may be wrong in the same way."""
    right = gradients(nullcontext, program, None, "never")
    plain = gradients(nullcontext, program, WRITES[write], when)
    found = gradients(inspector.slim, program, WRITES[write], when)
    assert found in ((plain,) if plain == "error" else (plain, right, "error"))


@pytest.mark.parametrize("write", WRITES)
def test_a_result_that_is_written_before_it_is_saved(write):
    def program(x, w):
        h = F.gelu(x @ w)
        WRITES[write](h)
        return (h @ w).sum(), None

    plain = gradients(nullcontext, program, None, "never")
    assert gradients(inspector.slim, program, None, "never") == plain != "error"


def test_an_op_that_overwrites_what_it_saves_still_fails():
    def program(x, w):
        h = x @ w
        return h.mul_(h).sum(), None

    assert gradients(nullcontext, program, None, "never") == "error"
    assert gradients(inspector.slim, program, None, "never") == "error"


def test_a_tensor_kept_for_its_shape_may_be_overwritten():
    def program(x, w):
        h = x @ w
        return h.gather(1, torch.arange(N)[:, None]).sum(), h

    right = gradients(nullcontext, program, None, "never")
    assert gradients(nullcontext, program, WRITES["in place"], "after") == "error"
    assert gradients(inspector.slim, program, WRITES["in place"], "after") == right


def test_a_weight_whose_memory_was_freed_is_an_error():
    assert (
        gradients(inspector.slim, cast_weight, lambda w: w.untyped_storage().resize_(0), "after")
        == "error"
    )


@pytest.mark.parametrize("batch", [4, 64])
def test_statistics_that_change_after_an_eval_pass(batch):
    def step(block):
        torch.manual_seed(0)
        norm, x, w = nn.BatchNorm1d(512), leaf(batch, 512), leaf(512, 4)
        statistics = norm.running_mean, norm.running_var
        with block():
            h = norm.eval()(x)
            loss = (h @ w).sum()
            with torch.no_grad():
                torch.batch_norm(x, None, None, *statistics, True, 0.5, 1e-5, False)
            del h
        return [bits(each) for each in (*torch.autograd.grad(loss, w), *statistics)]

    assert step(inspector.slim) == step(nullcontext)


def read_then_saved(source, write, x):
    doubled = source * 2
    write(source)
    return (x * source * doubled).sum()


def cast_twice(source, write, x):
    first = (x.double() * source.double()).sum()
    write(source)
    return first + (x.double() * source.double()).sum()


def cast_in_part_twice(source, write, x):
    return cast_twice(source[:8], write, x[:8])


SOURCES = {
    "constant": lambda: torch.randn(N, N),
    "input": lambda: leaf(N, N),
    "parameter": lambda: nn.Parameter(torch.randn(N, N)),
}
BETWEEN_READS = [read_then_saved, cast_twice, cast_in_part_twice]


def with_and_without_slim(between, source, write):
    def program(x, w):
        return between(SOURCES[source](), write, x), None

    return [gradients(block, program, None, "never") for block in (inspector.slim, nullcontext)]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("between", BETWEEN_READS)
def test_an_unseen_write_to_a_leaf_between_two_reads(between, source):
    slimmed, plain = with_and_without_slim(between, source, unseen)
    assert plain != "error"
    assert slimmed in ((plain, "error") if source == "parameter" else (plain,))


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_gloo_available(), reason="needs gloo")
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("between", BETWEEN_READS)
def test_a_collective_between_two_reads(one_rank, between, source):
    def receive(tensor):
        dist.all_to_all_single(tensor.detach(), torch.randn(tensor.shape))

    slimmed, plain = with_and_without_slim(between, source, receive)
    assert slimmed == plain != "error"


def in_a_block(write):
    return inspector.slim()(write)


@pytest.mark.parametrize("write", ["in place", "data", "foreach", "optimizer"])
def test_a_later_block_may_write_to_a_weight_whose_cast_is_redone(write):
    right = gradients(nullcontext, cast_weight, None, "never")
    write = in_a_block((WRITES | STEPS)[write])
    assert gradients(inspector.slim, cast_weight, write, "after") == right


def test_a_write_after_a_backward_in_the_same_block():
    def backward_and_step(w):
        w.sum().backward()
        optimizer_step(w)

    right = gradients(nullcontext, cast_weight, None, "never")
    assert gradients(inspector.slim, cast_weight, backward_and_step, "inside") == right


@pytest.mark.parametrize("write", ["in place", "data"])
def test_a_graph_that_is_already_stale_fails_in_backward_and_not_at_a_later_write(write):
    def twice(w):
        WRITES[write](w)
        in_a_block(WRITES[write])(w)

    assert gradients(inspector.slim, cast_weight, twice, "after") == "error"


def kept_float_mask(x, w):
    mask = (x @ w > 0).float()
    return (x * mask).sum(), mask


@pytest.mark.parametrize("is_on_host", [True, False])
@pytest.mark.parametrize("write", ["data", "numpy", "unseen"])
@pytest.mark.parametrize("program", [kept_result, kept_float_mask])
def test_a_variable_that_is_written_after_the_block_and_then_dropped(
    program, write, is_on_host, monkeypatch
):
    monkeypatch.setattr(lingering, "can_see_writes", lambda device: is_on_host)
    plain = gradients(nullcontext, program, WRITES[write], "after")
    assert gradients(inspector.slim, program, WRITES[write], "after") == plain != "error"


def test_a_saved_tensor_that_is_given_new_data_after_the_block_keeps_what_forward_read():
    right = gradients(nullcontext, kept_result, None, "never")
    assert gradients(inspector.slim, kept_result, WRITES["new data"], "after") == right


def test_equal_casts_of_a_constant_are_still_kept_once():
    x, constant = leaf(N, N, dtype=torch.float64), torch.randn(N, N)
    twice = inspector.slim()(lambda: (x * constant.double() + x * constant.double()).sum())
    assert graph_bytes(twice) == 8 * N * N
