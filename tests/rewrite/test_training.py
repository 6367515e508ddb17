"""Whole training runs end with the same bits."""

import os
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

import inspector
from inspector import examples
from tests.rewrite.support import bits, leaf


def gpt():
    return examples.GPT(vocab=64, width=32, depth=2), lambda: [torch.randint(64, (2, 33))]


def cnn():
    return examples.CNN(), lambda: [torch.randn(4, 3, 16, 16), torch.randint(10, (4,))]


def train(make, steps, around_forward=nullcontext, around_all=nullcontext, wrap=None, seed=1):
    torch.manual_seed(0)
    model, batch = make()
    model = wrap(model) if wrap else model
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(seed)
    with around_all():
        for _ in range(steps):
            optimizer.zero_grad()
            with around_forward():
                loss = model(*batch())
            loss.backward()
            optimizer.step()
    return [bits(each) for each in (*model.state_dict().values(), torch.get_rng_state())]


@pytest.mark.parametrize("make", [gpt, cnn])
def test_fifty_steps(make):
    plain = train(make, 50)
    assert plain != train(make, 1)
    assert train(make, 50, around_forward=inspector.slim) == plain
    assert train(make, 50, around_all=inspector.slim) == plain


def after_collectives(block, rank):
    """A collective writes to its tensor, and may bump no version counter."""
    torch.manual_seed(rank)
    x, w = leaf(64, 64), leaf(64, 64)
    with block():
        h = x @ w
        summed, shared = F.gelu(h), F.silu(h)
        dist.all_reduce(summed.detach())
        dist.broadcast(shared.data, 0)
        loss = (summed @ w + shared @ w).sum()
        del summed, shared
    return bits(torch.autograd.grad(loss, w)[0])


def one_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    try:
        for make in (gpt, cnn):
            options = {"wrap": DistributedDataParallel, "seed": rank}
            assert train(make, 4, inspector.slim, **options) == train(make, 4, **options)
        assert after_collectives(inspector.slim, rank) == after_collectives(nullcontext, rank)
    finally:
        dist.destroy_process_group()


def test_distributed_data_parallel(tmp_path):
    torch.multiprocessing.spawn(one_rank, (tmp_path / "store",), nprocs=2)
