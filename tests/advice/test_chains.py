import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.advice.proof import leaf, prove, suggestions

ROOT = math.sqrt(2 / math.pi)


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(ROOT * (x + cubic * x**3)))


def layer_norm(x, unbiased=False):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(x.var(-1, unbiased=unbiased, keepdim=True) + 1e-6)


def rounded_unseen(x):
    x.data.round_()
    return x


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("gelu", tanh_gelu),
        ("gelu", lambda x: x * 0.5 * (1.0 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
        ("gelu", lambda x: x * (1 + torch.erf(x / 1.41421)) / 2),
        ("silu", lambda x: x * x.sigmoid()),
        ("silu", lambda x: x / (1 + (-x).exp())),
        ("mish", lambda x: x * F.softplus(x).tanh()),
        ("mish", lambda x: x * x.exp().log1p().tanh()),
        ("hardswish", lambda x: x * F.relu6(x + 3) / 6),
        ("layer_norm", layer_norm),
    ],
)
def test_a_hand_written_function_is_fused(name, spelling):
    suggestion = prove(
        "fused-op",
        lambda x: spelling(x + 1),
        lambda c, x: getattr(c, name)(x + 1),
        leaf(128, 256),
    )
    assert f"F.{name}" in suggestion.title


def test_a_norm_takes_in_its_weight():
    def by_hand(x, weight, bias):
        mean = x.mean(-1, keepdim=True)
        variance = (x - mean).pow(2).mean(-1, keepdim=True)
        return weight * ((x - mean) * torch.rsqrt(variance + 1e-3)) + bias

    prove(
        "fused-op",
        lambda x, *affine: by_hand(x + 1, *affine),
        lambda c, x, *affine: c.layer_norm(x + 1, *affine),
        leaf(128, 256),
        leaf(256),
        leaf(256),
    )


@pytest.mark.parametrize(
    "look_alike",
    [
        lambda x: tanh_gelu(x, cubic=0.045),
        lambda x: x * (1.702 * x).sigmoid(),
        lambda x: (pair := x.chunk(2))[0] * pair[1].sigmoid(),
        lambda x: x[:64] * x[64:].sigmoid(),
        lambda x: x * (gate := x.sigmoid()) + gate,
        lambda x: layer_norm(x, unbiased=True),
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, False, True).sqrt() + 1e-5),
        lambda x: (x - x.mean(0, keepdim=True)) / (x.var(0, False, True) + 1e-5).sqrt(),
        lambda x: x * F.hardtanh(x, -5, 5).sigmoid(),
        lambda x: F.hardtanh(x, -100, 100) * x.sigmoid(),
        lambda x: x * F.softplus(x, threshold=1).tanh(),
        lambda x: x * rounded_unseen(x.sigmoid() + 0),
        lambda x: rms_norm(x, 2.0),
        F.gelu,
    ],
)
def test_what_only_resembles_a_fused_op_is_not_called_one(look_alike):
    assert not suggestions("fused-op", lambda x: look_alike(x + 1), leaf(128, 256))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hand_written_rms_norm_is_recomputed(dtype):
    suggestion = prove(
        "recompute",
        lambda x, w: rms_norm(x.flip(0), w),
        lambda c, x, w: c.recompute(rms_norm, x.flip(0), w),
        leaf(256, 256, dtype=dtype),
        leaf(256, dtype=dtype),
    )
    assert "rms_norm" not in suggestion.title
    assert "peak may not fall" in suggestion.why


def test_a_chain_is_recomputed_with_the_layer_that_keeps_its_result():
    def gated(down, gate, up):
        return down(F.silu(gate) * up)

    def run(blocks, x, apply=lambda steps, *tensors: steps(*tensors)):
        for gate, up, down in blocks:
            x = x + apply(gated, down, gate(x), up(x))
        return x

    def block():
        return nn.ModuleList([nn.Linear(32, 128), nn.Linear(32, 128), nn.Linear(128, 32)])

    suggestion = prove(
        "recompute",
        run,
        lambda c, *args: run(*args, c.recompute),
        nn.ModuleList(block() for _ in range(3)),
        leaf(4, 64, 32),
    )
    assert suggestion.title == "Recompute silu and mul before linear"
    assert "peak" not in suggestion.why


def test_a_chain_of_pointwise_ops_is_recomputed():
    def chain(x):
        return (x.sin() * x.cos()).exp().tanh()

    prove(
        "recompute",
        lambda x: chain(x.flip(0)),
        lambda c, x: c.recompute(chain, x.flip(0)),
        leaf(256, 256),
    )


@pytest.mark.parametrize(
    "function",
    [
        nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.Tanh()),
        lambda x: F.layer_norm(x + 1, (256,)),
        lambda x: F.dropout(F.dropout(x)),
    ],
)
def test_no_recompute_where_it_frees_nothing_or_leaves_the_peak(function):
    assert not suggestions("recompute", function, leaf(256, 256))


def test_a_chain_never_starts_from_a_tensor_that_is_overwritten_later():
    def run(layer, x):
        h = layer(x)
        return h.exp().exp().exp() + h.add_(1)

    assert not suggestions("recompute", run, nn.Linear(256, 256), leaf(256, 256))
