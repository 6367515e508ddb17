"""Random programs over a pool of tensors, with views, aliases, writes and odd layouts."""

import random
from contextlib import ExitStack, suppress

import torch
import torch.nn.functional as F
from torch import nn

N = 24
"""Every tensor in the pool is N by N, which is above the size that slim leaves alone."""


def _image(a):
    return a.reshape(2, 8, 6, 6)


def _attend(a, b, dropout):
    q, k = a.reshape(1, 3, N, 8), b.reshape(1, 3, N, 8)
    return F.scaled_dot_product_attention(q, k, k, dropout_p=dropout, is_causal=True).reshape(N, N)


def _gather_sorted(a, b, s):
    return a.gather(1, b.sort(1).indices)


def _unseen_write(a, b, s):
    """As a C++ extension would write: no function mode sees it, and no version changes."""
    with torch._C.DisableTorchFunction():
        fresh = a.data
    result = b * 2
    with torch._C.DisableTorchFunction():
        result.data.add_(fresh)
    return result


MAKERS = [
    lambda a, b, s: a + b,
    lambda a, b, s: a * b,
    lambda a, b, s: a - 0.5 * b,
    lambda a, b, s: a * s.scale + s.shift,
    lambda a, b, s: a / (b * b + 1),
    lambda a, b, s: a * s.constant,
    lambda a, b, s: a.tanh(),
    lambda a, b, s: a.sigmoid(),
    lambda a, b, s: a.sin(),
    lambda a, b, s: a.relu(),
    lambda a, b, s: F.gelu(a),
    lambda a, b, s: F.silu(a),
    lambda a, b, s: F.leaky_relu(a),
    lambda a, b, s: F.relu6(a * 4),
    lambda a, b, s: F.dropout(a, 0.3),
    lambda a, b, s: a * ((b > 0).to(a.dtype) / 0.7),
    lambda a, b, s: torch.where(b > 0, a, b),
    lambda a, b, s: a.masked_fill(b > 1, 0),
    lambda a, b, s: a.softmax(-1),
    lambda a, b, s: a.log_softmax(0),
    lambda a, b, s: F.layer_norm(a.float(), (N,), s.scale, s.shift),
    lambda a, b, s: F.rms_norm(a.float(), (N,), s.scale),
    lambda a, b, s: F.batch_norm(a.float(), s.mean, s.variance, s.scale, s.shift, training=True),
    lambda a, b, s: F.batch_norm(a.float(), s.mean, s.variance, s.scale.detach(), None),
    lambda a, b, s: F.group_norm(_image(a), 2).reshape(N, N),
    lambda a, b, s: F.linear(a.float(), s.weight, s.shift),
    lambda a, b, s: F.linear(a.float(), s.weight),
    lambda a, b, s: a @ b.to(a.dtype) / N,
    lambda a, b, s: (a[None] @ b.to(a.dtype)[None])[0] / N,
    lambda a, b, s: F.conv2d(_image(a).float(), s.kernel, padding=1).reshape(N, N),
    lambda a, b, s: F.conv2d(_image(a).float(), s.kernel.detach(), padding=1).reshape(N, N),
    lambda a, b, s: F.max_pool2d(_image(a), 3, 1, 1).reshape(N, N),
    lambda a, b, s: F.pad(_image(a), (1, 1, 0, 0), "reflect")[..., 2:].reshape(N, N),
    lambda a, b, s: _attend(a, b.to(a.dtype), 0.0),
    lambda a, b, s: _attend(a, b.to(a.dtype), 0.2),
    lambda a, b, s: torch.cat([a, b])[5 : 5 + N],
    lambda a, b, s: a.bfloat16().float(),
    lambda a, b, s: a.double().to(a.dtype),
    lambda a, b, s: a.clone(),
    lambda a, b, s: a.contiguous(),
    lambda a, b, s: a.t(),
    lambda a, b, s: a[:],
    lambda a, b, s: a[3].expand(N, N),
    lambda a, b, s: a[:, 1:2].expand(N, N),
    lambda a, b, s: a.detach(),
    lambda a, b, s: a.data,
    lambda a, b, s: _image(a).contiguous(memory_format=torch.channels_last).relu().reshape(N, N),
    _gather_sorted,
    _unseen_write,
]


def _without_grad(write):
    return torch.no_grad()(write)


def _swap_data(a, b, s):
    a.data = b.detach().to(a.dtype) + 1


def _set_row(a, b, s):
    a[2] = b[3] * 2


WRITES = [
    lambda a, b, s: a.add_(b),
    lambda a, b, s: a.mul_(b),
    lambda a, b, s: a.mul_(0.5),
    lambda a, b, s: a.relu_(),
    lambda a, b, s: a.tanh_(),
    lambda a, b, s: a[:, :7].mul_(2),
    lambda a, b, s: F.dropout(a, 0.2, inplace=True),
    lambda a, b, s: a.data.mul_(0.5),
    lambda a, b, s: a.detach().add_(1),
    lambda a, b, s: a.detach().numpy().__imul__(0.5),
    lambda a, b, s: s.constant.add_(1),
    lambda a, b, s: s.weight.data.mul_(0.5),
    lambda a, b, s: s.shift.data.add_(1),
    _without_grad(lambda a, b, s: torch.add(b, 1, out=a)),
    _without_grad(lambda a, b, s: torch._foreach_mul_([a, s.shift], 0.5)),
    _without_grad(lambda a, b, s: s.weight.add_(0.1)),
    _swap_data,
    _set_row,
]


class State:
    """What a program starts from: the same for one seed, whatever earlier runs wrote."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.input = torch.randn(N, N)
        if seed % 7 == 0:
            self.input[0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0])
        self.input.requires_grad_()
        self.weight = nn.Parameter(torch.randn(N, N) / 4)
        self.kernel = nn.Parameter(torch.randn(8, 8, 3, 3) / 8)
        self.scale, self.shift = nn.Parameter(torch.randn(N)), nn.Parameter(torch.randn(N))
        self.mean, self.variance, self.constant = torch.zeros(N), torch.ones(N), torch.randn(N, N)
        self.leaves = [self.input, self.weight, self.kernel, self.scale, self.shift]


def run(seed, state):
    """Returns a loss, and the tensors that the program's variables still hold."""
    choose = random.Random(seed)
    pool = [state.input @ state.weight, state.input * 2]
    share_of_writes, loss = choose.choice((0, 0.1, 0.25)), 0
    with ExitStack() as stack:
        if seed % 4 == 0:
            stack.enter_context(torch.autocast("cpu"))
        for _ in range(choose.randint(6, 30)):
            a, b = choose.choice(pool[-2:]), choose.choice(pool)
            if choose.random() >= share_of_writes:
                pool.append(choose.choice(MAKERS)(a, b, state))
            else:
                _write(choose.choice(WRITES), a, b, state)
            if choose.random() < 0.15:
                loss = loss + pool[-1].float().mean()
            del a, b
            while len(pool) > 1 and choose.random() < 0.45:
                del pool[choose.randrange(len(pool) - 1)]
    return loss + (pool[-1].float() @ state.weight).sum(), pool[: choose.choice((0, 0, 3))]


def write_afterwards(seed, state, held):
    choose = random.Random(seed)
    a = choose.choice([*held, state.input])
    with torch.no_grad():
        _write(choose.choice(WRITES[:-2]), a, state.constant, state)


def _write(write, a, b, state):
    """torch refuses some, such as a write to an expanded tensor. The program then goes on."""
    with suppress(RuntimeError, TypeError):
        write(a, b, state)
