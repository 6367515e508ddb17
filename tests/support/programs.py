"""Programs that reach each way in which autograd can keep memory.

`PROGRAMS[name](device)` gives `(function, arguments)`, and the function returns a scalar loss.
"""

import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

PROGRAMS = {}


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(0.2), nn.Linear(64, 32))


def program(function):
    """Register a function of a small MLP and a batch for it."""

    def build(device="cpu"):
        torch.manual_seed(0)
        x = torch.randn(16, 32, device=device, requires_grad=True)
        return (lambda model, x: function(model, x).sum()), (mlp().to(device), x)

    PROGRAMS[function.__name__] = build
    return function


def layer(name, make, *shape, pick=lambda output: output):
    def build(device="cpu"):
        torch.manual_seed(0)
        arguments = make().to(device), torch.randn(shape, device=device)
        return (lambda model, x: pick(model(x)).sum()), arguments

    PROGRAMS[name] = build


@program
def views(model, x):
    hidden = model(x)
    return hidden[:4].t().sin().sum() + hidden.view(-1)[::3].cos().sum()


@program
def write_to_a_view(model, x):
    hidden = model(x) * 2
    hidden[2:4, 8:] *= x[:2, 8:].exp()
    hidden[:, :8].sigmoid_()
    return hidden


@program
def called_twice(model, x):
    return model(model(x))


@program
def view_of_a_weight(model, x):
    return (model[0](x) @ model[0].weight).tanh()


@program
def frozen_first_layer(model, x):
    with torch.no_grad():
        hidden = model[0](x)
    return model[1:](hidden)


@program
def dead_branch(model, x):
    model(x).exp()
    return x.tanh()


@program
def autocast(model, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return model(model(x)).float()


@program
def checkpoint_reentrant(model, x):
    return checkpoint(model, x.sin(), use_reentrant=True).tanh()


@program
def checkpoint_with_keywords(model, x):
    def block(hidden, scale):
        return model(hidden) * scale

    return checkpoint(block, x + 1, scale=torch.rand_like(x), use_reentrant=False)


@program
def checkpoint_in_segments(model, x):
    return checkpoint_sequential(model, 2, x + 1, use_reentrant=False)


@program
def checkpoint_nested(model, x):
    def inner(hidden):
        return checkpoint(model, hidden.sin(), use_reentrant=False).cos()

    return checkpoint(inner, x + 1, use_reentrant=False)


@program
def hooks_that_compress(model, x):
    with saved_tensors_hooks(lambda t: {"half": t.detach().half()}, lambda d: d["half"].float()):
        return model(x)


@program
def hooks_with_a_table(model, x):
    table = []

    def pack(tensor):
        table.append(tensor.detach().clone())
        return len(table) - 1

    with saved_tensors_hooks(pack, lambda key: table[key]):
        return model(x)


@program
def offloaded(model, x):
    with save_on_cpu():
        return model(x)


@program
def gradient_hook_closure(model, x):
    hidden, mask = model(x), torch.rand_like(x)
    hidden.register_hook(lambda grad: grad * mask)
    return hidden


@program
def gradient_penalty(model, x):
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return (slope.norm(dim=1) - 1).square()


@program
def func_vmap(model, x):
    return torch.func.vmap(lambda row: model[:2](row).tanh())(x)


@program
def func_grad(model, x):
    return torch.func.grad(lambda x: model[:2](x).sin().sum())(x).square()


@program
def sparse(model, x):
    adjacency = torch.eye(16, device=x.device).to_sparse()
    return torch.sparse.mm(adjacency, model(x)).tanh()


@program
def complex_numbers(model, x):
    spectrum = torch.fft.rfft(model(x))
    return (spectrum * spectrum.conj()).abs()


@program
def made_out_of_sight(model, x):
    return model(x) * torch.FloatTensor(16, 32).fill_(2).to(x.device)


@program
def linear_algebra(model, x):
    square = model(x)[:, :16] + 4 * torch.eye(16, device=x.device)
    return torch.linalg.solve(square, x).sum() + torch.linalg.slogdet(square)[1]


@dataclasses.dataclass
class _Parked:
    mask: torch.Tensor


class _ParksNests(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.nest = {"list": [x.cos()], "record": _Parked(x > 0)}
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.nest["list"][0]


@program
def nests_on_ctx(model, x):
    return _ParksNests.apply(model(x))


def _norm_then_in_place():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.LeakyReLU(inplace=True))


def _tied():
    model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))
    model[2].weight = model[0].weight
    return model


def _encoder():
    return nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)


layer("instance_norm_in_place", _norm_then_in_place, 2, 3, 16, 16)
layer("batch_norm", lambda: nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8)), 4, 4, 32)
layer("tied_weights", _tied, 8, 32)
layer("encoder", _encoder, 2, 16, 32)
layer("lstm", lambda: nn.LSTM(8, 16, 2), 12, 3, 8, pick=lambda output: output[0])
layer("gru", lambda: nn.GRU(8, 16, bidirectional=True), 12, 3, 8, pick=lambda output: output[0])
layer("spectral_norm", lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), 4, 8)
layer("padding", lambda: nn.Conv2d(3, 4, 3, padding=1, padding_mode="circular"), 2, 3, 8, 8)
layer("upsampling", lambda: nn.Conv2d(3, 4, 1), 2, 3, 8, 8, pick=lambda y: F.interpolate(y, 20))
