import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.advice.proof import leaf, pasted, prove, suggestions, wrapper

IMAGES = 4, 8, 16, 16


@pytest.mark.parametrize("p", [0.1, 0.37])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dropout_keeps_a_bool_mask(p, layout):
    x = torch.randn(IMAGES).to(memory_format=layout).requires_grad_()
    suggestion = prove("dropout-mask", lambda x: F.dropout(x, p), lambda c, x: c.dropout(x, p), x)
    assert suggestion.only_on == "cpu"


def test_a_bool_mask_is_packed():
    def dropout(x):
        return torch.native_dropout(x, 0.3, True)[0]

    prove("dropout-mask", dropout, lambda c, x: c.pack_mask(dropout(x)), leaf(101, 103))


@pytest.mark.parametrize(
    "function", [lambda x: F.dropout2d(x, 0.3), lambda x: x * torch.rand(IMAGES)]
)
def test_other_products_are_not_called_dropout(function):
    assert not suggestions("dropout-mask", function, leaf(*IMAGES))


@pytest.mark.parametrize(
    ("original", "rewritten"),
    [
        (lambda x: F.relu(x + 1, inplace=True), lambda c, x: c.relu(x + 1)),
        (lambda x: F.leaky_relu(x + 1, 0.2), lambda c, x: c.leaky_relu(x + 1, 0.2)),
        (lambda x: F.leaky_relu_(x + 1), lambda c, x: c.leaky_relu(x + 1)),
        (lambda x: nn.ReLU6(inplace=True)(x + 5), lambda c, x: c.hardtanh(x + 5, 0, 6)),
    ],
)
def test_an_activation_keeps_a_mask(original, rewritten):
    x = torch.randn(IMAGES)
    x[0, 0, 0, :3] = torch.tensor([-1, 1, -5])  # Exactly on the kinks.
    prove("relu-mask", original, rewritten, x.requires_grad_())


def test_a_mask_is_not_offered_where_the_next_layer_keeps_the_tensor():
    net = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1))
    assert not suggestions("relu-mask", net, torch.randn(IMAGES))


def test_only_the_layers_that_pay_are_listed():
    net = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU())
    suggestion = prove(
        "relu-mask", lambda m, x: m(x), lambda c, m, x: c.relu(m[:3](x)), net, torch.randn(IMAGES)
    )
    assert suggestion.code.splitlines()[0].endswith(", in 3")


def test_a_line_that_loses_more_than_it_gains_is_left_alone():
    def run(layer, x):
        for _ in range(6):
            x = layer(x).relu()
        return x

    assert not suggestions("relu-mask", run, nn.Linear(16, 16), torch.randn(IMAGES))


def test_a_mask_and_a_frozen_convolution_pay_together():
    prove(
        "relu-mask",
        lambda m, x: m(x.relu()),
        lambda c, m, x: wrapper(c)(m(c.relu(x))),
        nn.Conv2d(8, 8, 3).requires_grad_(False),
        leaf(*IMAGES),
    )


@pytest.mark.parametrize("after", [nn.Identity(), nn.Conv2d(8, 8, 1)])
def test_relu_moves_after_the_pool(after):
    pool = nn.MaxPool2d(3, 2, 1)
    prove(
        "pool-first",
        lambda m, x: m(pool(x.relu())),
        lambda c, m, x: m(c.pool_then_relu(pool, x)),
        after,
        leaf(*IMAGES),
    )


def test_relu_stays_where_its_result_has_another_use():
    def run(x):
        h = x.relu()
        return F.max_pool2d(h, 2) + h[..., ::2, ::2]

    assert not suggestions("pool-first", run, leaf(*IMAGES))
    assert not suggestions("pool-first", lambda x: F.avg_pool2d(x.relu(), 2), leaf(*IMAGES))


@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        (nn.MaxPool2d(2), IMAGES),
        (nn.MaxPool2d(2), (2, 4, 16, 17)),
        (nn.MaxPool2d(2), (1, 1, 182, 182)),
        (nn.MaxPool1d(2), (4, 8, 200)),
        (nn.AdaptiveMaxPool3d(4), (2, 4, 8, 8, 8)),
    ],
)
def test_pooling_keeps_narrow_indices(pool, shape):
    prove("pool-indices", lambda x: pool(x), lambda c, x: c.narrow_indices(pool(x)), leaf(*shape))


def test_indices_that_unpooling_keeps_are_left_alone():
    def run(x):
        return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)

    assert not suggestions("pool-indices", run, leaf(*IMAGES))


def test_what_is_applied_is_not_suggested_again():
    (suggestion,) = suggestions("pool-indices", nn.MaxPool2d(2), leaf(*IMAGES))
    narrow = pasted(suggestion).narrow_indices
    assert not suggestions("pool-indices", lambda x: narrow(F.max_pool2d(x, 2)), leaf(*IMAGES))
