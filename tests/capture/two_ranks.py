"""Run by each of two processes. Trains with and without inspection, and compares the weights."""

import copy
import datetime
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import inspector
from tests.support.allocator import graph_bytes

BATCH, WIDTH, HIDDEN = 4, 16, 64


def data_parallel(model, mesh):
    return DistributedDataParallel(nn.Sequential(model, nn.BatchNorm1d(WIDTH)))


def sharded(model, mesh):
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def collectives():
    return dist.group.WORLD._get_sequence_number_for_group()


def train(model, between):
    """`between` runs wherever a user might look: before forward, and before the optimizer."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(1)
    for _ in range(3):
        x = torch.randn(BATCH, WIDTH)
        between(model, x)
        model(x).square().sum().backward()
        between(model, x)
        optimizer.step()
        optimizer.zero_grad()
    return [getattr(t, "_local_tensor", t) for t in model.state_dict().values()]


def look(model, x):
    if isinstance(model, DistributedDataParallel) and dist.get_rank():
        return  # The other rank looks alone, and would hang at any collective.
    inspector.inspect(model, x)
    inspector.profile(lambda: model(x).sum())


def check(spread, mesh):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))
    first, second, third = (spread(copy.deepcopy(plain), mesh) for _ in range(3))
    start = collectives()
    expected = train(first, lambda model, x: None)
    unobserved = collectives() - start
    torch.testing.assert_close(train(second, look), expected, rtol=0, atol=0)
    start = collectives()
    with inspector.record() as recording:
        recorded = train(third, lambda model, x: None)
    assert collectives() - start == unobserved
    torch.testing.assert_close(recorded, expected, rtol=0, atol=0)
    assert recording.report.environment["rank"] == dist.get_rank()

    x = torch.randn(BATCH, WIDTH)
    report = inspector.inspect(first, x)
    local = 2 * BATCH * HIDDEN * 4 // (2 if spread is tensor_parallel else 1)
    if spread is data_parallel:
        local = graph_bytes(lambda: first.module(x).sum())
    assert report.activation_bytes == local, (spread, report.activation_bytes, local)
    assert all(parameter.reached for parameter in report.graph.parameters)
    assert not report.problems, report.problems


if __name__ == "__main__":
    rank, meeting_point = int(sys.argv[1]), sys.argv[2]
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", meeting_point, patience, world_size=2, rank=rank)
    for spread in (data_parallel, sharded, tensor_parallel):
        check(spread, init_device_mesh("cpu", (2,)))
        print(spread.__name__)
    dist.destroy_process_group()
