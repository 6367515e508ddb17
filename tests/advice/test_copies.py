import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.advice.proof import leaf, prove, suggestions


def test_a_small_view_is_cloned():
    suggestion = prove(
        "pinned-view",
        lambda head, x: head((x + 1)[:, 0]),
        lambda c, head, x: head(c.compact((x + 1)[:, 0])),
        nn.Linear(64, 3),
        leaf(8, 128, 64),
    )
    assert "2.0 KiB" in suggestion.why and "256.0 KiB" in suggestion.why


def test_a_strided_view_may_round_differently_once_cloned():
    suggestion = prove(
        "pinned-view",
        lambda x: F.gelu((x + 1)[..., ::8]),
        lambda c, x: F.gelu(c.compact((x + 1)[..., ::8])),
        leaf(64, 512),
    )
    assert suggestion.effect == "rounding"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.tanh()[:, 0].sin(),
        lambda x: x[:, 0].sin(),
        lambda x: torch.mul(*(x + 1).chunk(2)),
    ],
)
def test_no_clone_where_the_storage_is_needed_or_is_an_input(function):
    assert not suggestions("pinned-view", function, leaf(64, 64))


def loop(weight, state):
    for _ in range(8):
        state = F.linear(state, weight).tanh()
    return state


def under_autocast(function, cache=True):
    return torch.autocast("cpu", torch.bfloat16, cache_enabled=cache)(function)


def test_the_autocast_cache_is_turned_on():
    suggestion = prove(
        "repeated-cast",
        under_autocast(loop, cache=False),
        lambda c, *args: c.autocast("cpu")(loop)(*args),
        nn.Parameter(torch.randn(64, 64) / 8),
        leaf(4, 64),
    )
    assert suggestion.why.startswith("8 kept storages are duplicates")


def test_a_frozen_weight_is_cast_once_by_hand():
    suggestion = prove(
        "repeated-cast",
        under_autocast(loop),
        lambda c, weight, state: under_autocast(loop)(c.cast_once(weight), state),
        nn.Parameter(torch.randn(64, 64) / 8, requires_grad=False),
        leaf(4, 64),
    )
    assert suggestion.effect == "identical"


def test_an_activation_with_three_users_is_cast_once():
    @under_autocast
    def project(layers, x):
        return sum(layer(x) for layer in layers)

    prove(
        "repeated-cast",
        lambda layers, x: project(layers, x + 1),
        lambda c, layers, x: project(layers, c.cast_once(x + 1)),
        nn.ModuleList(nn.Linear(32, 32) for _ in range(3)),
        leaf(8, 32, 32),
    )


def test_casts_of_different_values_are_not_duplicates():
    def by_slices(weights, x):
        return sum(x.bfloat16().sum() * weight.bfloat16() for weight in weights)

    def after_updates(weight, x):
        weight = weight.clone()
        return sum(x * weight.add_(1).bfloat16() for _ in range(4))

    assert not suggestions("repeated-cast", by_slices, torch.randn(4, 64, 64), leaf(2))
    assert not suggestions("repeated-cast", by_slices, leaf(4, 64, 64), leaf(2))
    assert not suggestions("repeated-cast", after_updates, torch.randn(64, 64), leaf(64))
    assert not suggestions("repeated-cast", under_autocast(loop), leaf(64, 64), leaf(4, 64))


def test_a_frozen_weight_is_stored_as_it_is_used():
    def rewritten(c, layer, x):
        c.store_cast(layer)
        return under_autocast(layer.forward)(x)

    prove(
        "frozen-cast",
        lambda layer, x: under_autocast(layer.forward)(x),
        rewritten,
        nn.Linear(64, 96).requires_grad_(False),
        leaf(4, 64),
    )


def test_the_parameter_that_is_cast_is_the_one_that_is_stored():
    @under_autocast
    def project(layer, x):
        return F.linear(x * layer.weight, layer.projection)

    def rewritten(c, layer, x):
        c.store_cast(layer)
        return project(layer, x)

    layer = nn.LayerNorm(64)
    layer.projection = nn.Parameter(torch.randn(96, 64), requires_grad=False)
    layer.bias = None
    prove("frozen-cast", project, rewritten, layer, leaf(4, 64))


def test_a_weight_that_is_also_used_in_full_precision_stays():
    @under_autocast
    def tied(weight, x):
        return F.linear(x + F.embedding(torch.arange(4), weight), weight)

    weight = nn.Parameter(torch.randn(96, 64), requires_grad=False)
    assert not suggestions("frozen-cast", tied, weight, leaf(4, 64))


@pytest.mark.parametrize("is_trained", [True, False])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((32, 8, 1, 48), (8, 48, 48)),
        ((16, 4, 3, 48), (4, 48, 40)),
        ((4, 40, 48), (16, 4, 48, 2)),
        ((4, 16, 3, 48), (4, 1, 48, 48)),
    ],
)
def test_a_broadcasting_matmul_becomes_einsum(left, right, is_trained):
    a, b = leaf(*left), leaf(*right)
    max(a, b, key=lambda x: x.shape[-2:].numel()).requires_grad_(is_trained)
    suggestion = prove("broadcast-copy", torch.matmul, lambda c, a, b: c.matmul(a, b), a, b)
    assert "matmul" in suggestion.title


@pytest.mark.parametrize("right", [(8, 4, 16, 16), (16, 16)])
def test_a_matmul_that_copies_nothing_is_left_alone(right):
    assert not suggestions("broadcast-copy", torch.matmul, leaf(8, 4, 16, 16), leaf(*right))


@pytest.mark.parametrize("view", [lambda w: w[None], lambda w: w.expand(32, -1, -1, -1)])
def test_no_einsum_for_an_operand_whose_shape_is_not_known(view):
    a, w = leaf(32, 8, 1, 48), torch.randn(8, 48, 48)
    assert not suggestions("broadcast-copy", lambda: a @ view(w))


@pytest.mark.parametrize(
    ("rule", "op", "steps", "dtype"),
    [
        ("upcast", "float", lambda x, w: x.float() @ w, torch.bfloat16),
        ("upcast", "rms_norm", lambda x, w: F.rms_norm(x, (64,)) + w.sum(), torch.bfloat16),
        ("repeat-copy", "repeat", lambda x, w: x.repeat(4, 1, 1) @ w, torch.float32),
        (
            "repeat-copy",
            "reshape",
            lambda x, w: x[:, None].expand(-1, 4, -1, -1).reshape(-1, 64, 64) @ w,
            torch.float32,
        ),
        ("layout-copy", "contiguous", lambda x, w: x.mT.contiguous() @ w, torch.float32),
        ("layout-copy", "linear", lambda x, w: F.linear(x.transpose(0, 1), w), torch.float32),
    ],
)
def test_a_hidden_copy_is_named_and_made_again(rule, op, steps, dtype):
    suggestion = prove(
        rule,
        lambda x, w: steps(x.tanh(), w),
        lambda c, x, w: c.recompute(steps, x.tanh(), w),
        leaf(8, 64, 64, dtype=dtype),
        leaf(64, 64),
    )
    assert f"that {op} makes" in suggestion.title


def test_a_mask_that_was_cast_to_floats_is_kept_as_it_was():
    prove(
        "upcast",
        lambda x: x * (x > 0).float(),
        lambda c, x: c.recompute(lambda x, mask: x * mask.float(), x, x > 0),
        leaf(256, 256),
    )


def test_a_copy_whose_source_is_gone_is_left_alone():
    x, w = leaf(8, 64, 64), leaf(64, 64)
    assert not suggestions("layout-copy", lambda: (x + 1).mT.contiguous() @ w)
    assert not suggestions("upcast", lambda: (x + 1).bfloat16().sin())
    assert not suggestions("repeat-copy", lambda: x.expand(4, -1, -1, -1).sin())
