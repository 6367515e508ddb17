"""What each rule keeps, by arithmetic, against the allocator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import inspector
from inspector import examples
from inspector.rewrite.slimming import RULES
from tests.rewrite.support import FLOATS, N, assert_same_bits, leaf, plain_bytes, slim_bytes
from tests.support.allocator import allocation

COUNT = N * N
BITS = COUNT // 8
ROW = 4 * N

INDEX = torch.arange(N)[:, None]
FROZEN = (
    nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)).requires_grad_(False).eval()
)


def image(x):
    return (x + 1).view(1, 4, 32, 32)


def attention(x, w):
    q = (x @ w).view(4, N, 16)
    return (q @ q.mT).softmax(-1)


def repeated_casts(x, w):
    h = x + 1
    return sum(h.bfloat16().sin() for _ in range(3))


def autocast_layer(x, w):
    with torch.autocast("cpu"):
        return F.linear(x, w)


def residual(x, w):
    h = (x @ w).relu()
    out = F.layer_norm(h @ w, (N,))
    out += h
    return out.relu_() @ w


# Each is a rule, a function of an input and a weight, and the bytes kept without and with the rule.
CASES = {
    "gather": ("shape-only", lambda x, w: (x + 1).gather(1, INDEX), FLOATS, 0),
    "pooling": ("shape-only", lambda x, w: F.avg_pool2d(image(x), 2), FLOATS, 0),
    "padding": ("shape-only", lambda x, w: F.pad(image(x), (1, 1, 1, 1), "reflect"), FLOATS, 0),
    "frozen": ("frozen-input", lambda x, w: FROZEN(image(x)), 2 * FLOATS, 0),
    "relu": ("masks", lambda x, w: x.relu(), FLOATS, BITS),
    "leaky": ("masks", lambda x, w: F.leaky_relu(x + 1), FLOATS, BITS),
    "relu6": ("masks", lambda x, w: F.relu6(x + 5), FLOATS, 2 * BITS),
    "dropout": ("masks", lambda x, w: F.dropout(x, 0.1), FLOATS, BITS),
    "own dropout": ("masks", lambda x, w: x * ((w > 0).float() / 0.3), FLOATS, BITS),
    "bools": ("masks", lambda x, w: x.masked_fill(w > 0, 0), COUNT, BITS),
    "relu that a layer needs": ("masks", lambda x, w: x.relu() @ w, FLOATS, FLOATS),
    "sort": ("indices", lambda x, w: x.sort().values, 8 * COUNT, COUNT),
    "long sort": ("indices", lambda x, w: x.flatten().sort().values, 8 * COUNT, 2 * COUNT),
    "max pool": (
        *("indices", lambda x, w: F.max_pool2d(x.view(1, 4, 32, 32), 2)),
        *(8 * COUNT // 4, 2 * COUNT // 4),
    ),
    "one row": ("views", lambda x, w: (x + 1)[5].sin(), FLOATS, ROW),
    "one column": ("views", lambda x, w: (x + 1)[:, 5:6].expand(N, N).sin(), FLOATS, ROW),
    "repeated casts": ("casts", repeated_casts, 3 * FLOATS // 2, FLOATS // 2),
    "cast of a weight": ("casts", autocast_layer, FLOATS, FLOATS // 2),
    "upcast": ("casts", lambda x, w: x.bfloat16().float().sin(), FLOATS, FLOATS // 2),
    "chain": ("recompute", lambda x, w: F.gelu(x @ w).add(2).tanh() @ w, 2 * FLOATS, FLOATS),
    "norm": (
        *("recompute", lambda x, w: F.layer_norm(x @ w, (N,), w[0], w[1]) @ w),
        *(2 * FLOATS + 2 * ROW, FLOATS + 4 * ROW),
    ),
    "residual": ("recompute", residual, 3 * FLOATS + 2 * ROW, 2 * FLOATS + 2 * ROW),
    "attention": ("attention", attention, 5 * FLOATS, FLOATS),
}


@pytest.fixture
def w():
    return nn.Parameter(torch.randn(N, N) / 8)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_keeps_what_arithmetic_says_and_changes_no_bit(name, x, w):
    rule, function, before, after = CASES[name]
    assert plain_bytes(lambda: function(x, w)) == before
    assert slim_bytes(lambda: function(x, w), rule) == after
    assert slim_bytes(lambda: function(x, w)) <= after
    assert_same_bits(lambda: function(x, w), [x, w], rule)
    assert_same_bits(lambda: function(x, w), [x, w])


def test_attention_in_bfloat16():
    q, k, v = (leaf(4, 2 * N, 16, dtype=torch.bfloat16) for _ in range(3))

    def function():
        return (q @ k.mT).softmax(-1) @ v

    assert (plain_bytes(function), slim_bytes(function)) == (4 * (2 * N) ** 2 * 2, 0)
    assert_same_bits(function, [q, k, v])


def test_a_recipe_reads_a_view_that_was_compacted(x, w):
    def packed_attention():
        q, k = (x @ w).view(4, N, 16).chunk(2, dim=-1)
        return (q * 0.5) @ k.mT

    def function():
        return packed_attention().softmax(-1)

    scaled_q, k, scale = FLOATS // 2, FLOATS // 2, 8
    assert slim_bytes(function) == scaled_q + k + scale
    assert_same_bits(function, [x, w])


@pytest.mark.parametrize(
    "name", ["gather", "frozen", "dropout", "sort", "one row", "upcast", "chain", "attention"]
)
def test_the_other_rules_leave_it_alone(name, x, w):
    rule, function, before, _ = CASES[name]
    others = [other for other in RULES if other != rule]
    assert slim_bytes(lambda: function(x, w), *others) == before


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_nan_infinity_and_edges_give_the_same_bits(name, dtype):
    _, function, _, _ = CASES[name]
    x, w = torch.randn(N, N), nn.Parameter(torch.randn(N, N).to(dtype))
    odd = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 0.0, -1.0, 1.0, 1e-42])
    x[0, :8], x[-1, -8:] = odd, odd
    x = x.to(torch.float32 if name == "frozen" else dtype).requires_grad_()
    assert_same_bits(lambda: function(x, w), [x, w])


@pytest.mark.parametrize("length", [1027, 4099])
def test_masks_of_a_length_that_fills_no_byte(length):
    x = leaf(length)
    assert slim_bytes(lambda: x.relu()) == -(-length // 8)
    assert_same_bits(lambda: F.relu6(F.dropout(x.relu(), 0.5) * 5), [x])


@pytest.mark.parametrize("length", [128, 129, 32768, 32769])
def test_indices_at_the_edge_of_a_type(length):
    x = leaf(length, 2)
    assert_same_bits(lambda: x[torch.tensor([-length, length - 1, 0, -1] * 64)], [x])
    assert_same_bits(lambda: x.sort(0).values, [x])


def test_long_sums_are_not_recomputed():
    x = leaf(1, N, 512)
    assert slim_bytes(lambda: (x @ x.mT).softmax(-1)) == FLOATS


@pytest.mark.parametrize("make", [lambda: examples.gpt(2, 64), lambda: examples.cnn(4)])
def test_the_examples_keep_half_and_peak_lower(make):
    model, *inputs = make()
    assert slim_bytes(lambda: model(*inputs)) < 0.55 * plain_bytes(lambda: model(*inputs))
    assert_same_bits(lambda: model(*inputs), list(model.parameters()))
    model(*inputs).backward()
    slimmed = inspector.slim()(model)
    peaks = [allocation(lambda run=run: run(*inputs).backward()).peak for run in (model, slimmed)]
    assert peaks[1] < peaks[0]


@pytest.mark.parametrize(
    ("argument", "message"),
    [("mask", "no rule 'mask': choose from shape-only, "), (nn.ReLU(), "not a ReLU: write `with")],
)
def test_a_wrong_argument_is_explained(argument, message):
    with pytest.raises(inspector.InspectorError, match=message):
        inspector.slim(argument)
