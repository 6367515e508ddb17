"""When slim shrinks a tensor, and when it lets go."""

import gc
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import inspector
from tests.rewrite.support import (
    FLOATS,
    N,
    assert_same_bits,
    forward,
    leaf,
    plain_bytes,
    slim_bytes,
    step,
)
from tests.support.allocator import allocation, graph_bytes


def test_the_innermost_block_decides(x):
    def nested():
        with inspector.slim("views"):
            inner = x.relu().sum()
        return inner + x.relu().sum()

    assert slim_bytes(nested) == FLOATS + FLOATS // 32
    assert_same_bits(nested, [x])


def test_variables_that_outlive_the_block_shrink_when_they_die(x):
    def function():
        with inspector.slim():
            mask, row, smooth = x.relu(), (x + 1)[0], F.gelu(x)
            return mask.sum() + row.sin().sum() + (smooth @ x).sum()

    assert graph_bytes(function) == FLOATS // 32 + 4 * N
    assert_same_bits(function, [x])


def test_an_output_that_is_saved_after_the_block_costs_no_more(x):
    def function(second_block):
        with inspector.slim():
            output = x.relu()
        with second_block():
            return (output @ x).sum()

    assert graph_bytes(partial(function, nullcontext)) == FLOATS
    assert graph_bytes(partial(function, inspector.slim)) == FLOATS


def test_a_recipe_does_not_keep_a_dead_branch_alive(x):
    def function():
        with inspector.slim():
            a, b = x @ x, x.t() @ x
            branch = (a * b).sum()
            loss = (a + b).sin().sum()
            del a, b
        del branch
        return loss

    assert graph_bytes(function) == FLOATS


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_chain_of_recipes_is_broken_up(reverse):
    x = leaf(16, 16)

    def chain():
        states = [x]
        for _ in range(1200):
            states.append(states[-1].tanh())
        output = states[-1] + 0
        while states:
            states.pop(-1 if reverse else 0).neg()
        return output

    assert_same_bits(chain, [x])


def test_nothing_outlives_a_graph_that_never_runs(mlp, x):
    def run():
        gc.disable()
        with inspector.slim():
            mlp(x)
            output = mlp(x)
        del output
        return allocation_so_far.append(
            len([t for t in gc.get_objects() if type(t) is torch.Tensor])
        )

    allocation_so_far = []
    try:
        run(), run()
    finally:
        gc.enable()
    assert allocation_so_far[0] == allocation_so_far[1]
    assert allocation(lambda: forward(inspector.slim, lambda: mlp(x).sum().item())).held == 0


def test_an_exception_leaves_torch_as_it_was_and_the_graph_usable(mlp, x):
    def interrupted():
        with pytest.raises(RuntimeError, match="size"), inspector.slim():
            output = mlp(x)
            output + torch.ones(3)
        return output

    assert step(nullcontext, interrupted, [x]) == step(nullcontext, lambda: mlp(x), [x])
    assert not torch._C._len_torch_function_stack() and not torch._C._len_torch_dispatch_stack()
    assert plain_bytes(lambda: x.relu()) == FLOATS


def test_a_deep_graph_is_freed_and_the_compiler_is_not_imported():
    code = """if True:
        import sys, threading, torch, inspector

        def alternate_large_and_small():
            small, large = torch.ones(1, requires_grad=True), torch.ones(256)
            with inspector.slim():
                for _ in range(5_000):
                    small = (small + large).mean().neg().neg()

        threading.stack_size(2**19)
        thread = threading.Thread(target=alternate_large_and_small)
        thread.start()
        thread.join()
        with inspector.slim():
            torch.randn(64, 64, requires_grad=True).sin().sin().sum().backward()
        sys.exit("torch._dynamo" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
