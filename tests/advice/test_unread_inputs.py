import pytest
import torch
import torch.nn.functional as F
from torch import nn

import inspector
from inspector.advice import facts
from tests.advice.proof import leaf, pasted, prove, suggestions, wrapper
from tests.support.cases import case

ROWS = torch.arange(0, 64, 2)
LINE, PLANE, VOLUME = (4, 8, 64), (4, 8, 16, 16), (2, 4, 8, 8, 8)
TRIANGLE = torch.eye(64) * 4 + torch.ones(64, 64).tril() / 64

WRAPPED = {
    "take": (lambda x: x.take(ROWS), (64, 64)),
    "cummax": (lambda x: x.cummax(1).values, (64, 64)),
    "cummin": (lambda x: x.cummin(1).values, (64, 64)),
    "rfft": (torch.fft.rfft, (64, 64)),
    "nll_loss": (lambda x: F.nll_loss(x, ROWS), (32, 64)),
    "nll_loss_2d": (lambda x: F.nll_loss(x, torch.ones(4, 16, 16, dtype=torch.long)), PLANE),
    "cholesky_solve": (lambda x: torch.cholesky_solve(x, TRIANGLE), (64, 64)),
    "triangular_solve": (lambda x: torch.triangular_solve(x, TRIANGLE, False)[0], (64, 64)),
    "index_add": (lambda x: torch.zeros(64, 64).index_add(0, ROWS, x), (32, 64)),
    "index_copy": (lambda x: torch.zeros(64, 64).index_copy(0, ROWS, x), (32, 64)),
    "put": (lambda x: torch.zeros(64, 64).put(torch.arange(1024) * 3, x), (32, 32)),
    "avg_pool1d": (nn.AvgPool1d(2), LINE),
    "avg_pool2d": (nn.AvgPool2d(2), PLANE),
    "avg_pool3d": (nn.AvgPool3d(2), VOLUME),
    "max_pool1d": (nn.MaxPool1d(2), LINE),
    "max_pool2d": (nn.MaxPool2d(3, 2, 1), PLANE),
    "max_pool3d": (nn.MaxPool3d(2), VOLUME),
    "adaptive_avg_pool2d": (nn.AdaptiveAvgPool2d(3), PLANE),
    "adaptive_avg_pool3d": (nn.AdaptiveAvgPool3d(3), VOLUME),
    "adaptive_max_pool2d": (nn.AdaptiveMaxPool2d(3), PLANE),
    "adaptive_max_pool3d": (nn.AdaptiveMaxPool3d(3), VOLUME),
    "fractional_max_pool2d": (nn.FractionalMaxPool2d(2, 3), PLANE),
    "fractional_max_pool3d": (nn.FractionalMaxPool3d(2, 3), VOLUME),
    **{
        f"{kind}_pad{rank}d": (getattr(nn, f"{kind}Pad{rank}d")(1), shape)
        for kind in ("Reflection", "Replication")
        for rank, shape in enumerate((LINE, PLANE, VOLUME), 1)
    },
}


@pytest.mark.filterwarnings("ignore:torch.triangular_solve")
@pytest.mark.parametrize("name", WRAPPED)
def test_an_op_keeps_only_the_shape(name):
    op, shape = WRAPPED[name]
    suggestion = prove(
        "shape-only", lambda x: op(x + 1), lambda c, x: wrapper(c)(op(x + 1)), leaf(*shape)
    )
    assert suggestion.effect == "identical"
    assert suggestion.formula != suggestion.better_formula


@pytest.mark.filterwarnings("ignore:torch.triangular_solve")
def test_every_shape_only_node_is_proved():
    proved = {"GatherBackward0", "MaskedSelectBackward0", "ComplexBackward0"}
    proved |= {op(leaf(*shape)).grad_fn.name() for op, shape in WRAPPED.values()}
    assert proved >= set(facts.SHAPE_ONLY)


@pytest.mark.parametrize(("picks", "effect"), [(1, "identical"), (9, "rounding")])
@pytest.mark.parametrize("dim", [1, -1])
def test_gather_becomes_indexing(dim, picks, effect):
    index = torch.randint(32, (4, picks, 32) if dim == 1 else (4, 32, picks))
    suggestion = prove(
        "shape-only",
        lambda x: (x + 1).gather(dim, index),
        lambda c, x: c.gather(x + 1, dim, index),
        leaf(4, 32, 32),
    )
    assert suggestion.effect == effect
    assert "gather_backward(grad, self, dim" in suggestion.formula
    assert "gather_backward(grad, zeros_like(self), dim" in suggestion.better_formula
    assert ".gather(dim, index)" in suggestion.source.text


def test_masked_select_becomes_indexing():
    mask = torch.rand(64) < 0.5
    prove(
        "shape-only",
        lambda x: (x + 1).masked_select(mask),
        lambda c, x: c.masked_select(x + 1, mask),
        leaf(64, 64),
    )


def test_complex_becomes_a_view():
    prove(
        "shape-only",
        lambda x: torch.complex(x + 1, x + 2),
        lambda c, x: c.to_complex(x + 1, x + 2),
        leaf(64, 64),
    )


def test_two_holders_pay_only_together():
    def original(x):
        h = x + 1
        first = F.avg_pool2d(h, 2)
        return first + F.avg_pool2d(h, 3, 2, 1)

    def rewritten(c, x):
        h = x + 1
        first = wrapper(c)(F.avg_pool2d(h, 2))
        return first + wrapper(c)(F.avg_pool2d(h, 3, 2, 1))

    assert len(prove("shape-only", original, rewritten, leaf(*PLANE)).nodes) == 2


def test_the_wrapper_is_harmless_without_gradients():
    (suggestion,) = suggestions("shape-only", lambda x: F.avg_pool2d(x + 1, 2), leaf(*PLANE))
    pooled = F.avg_pool2d(torch.ones(PLANE), 2)
    assert wrapper(pasted(suggestion))(pooled) is pooled


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1)[ROWS],
        lambda x: (x + 1).mean(1),
        lambda x: (x + 1).index_select(0, ROWS),
        lambda x: x.gather(0, ROWS[:, None]),
        lambda x: x.tanh().gather(0, ROWS[:, None]),
        lambda x: F.max_pool1d(x.relu(), 2),
        lambda x: torch.linalg.det(x + 1),
        lambda x: torch.linalg.solve(x + 1, x),
    ],
)
def test_quiet_where_the_op_is_right_or_the_input_stays_anyway(function):
    assert not suggestions("shape-only", function, leaf(64, 64))


def frozen(module):
    for buffer in module.buffers():
        buffer.copy_(torch.rand(buffer.shape) + 0.5)
    return module.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("convolution", "shape"),
    [
        (nn.Conv1d(8, 4, 3, padding="same"), LINE),
        (nn.Conv2d(8, 8, 3, stride=2, groups=4), PLANE),
        (nn.Conv2d(8, 8, 3), PLANE[1:]),
        (nn.ConvTranspose3d(4, 2, 2), VOLUME),
    ],
)
def test_a_frozen_convolution_drops_its_input(convolution, shape):
    prove(
        "frozen-input",
        lambda m, x: m(x + 1),
        lambda c, m, x: wrapper(c)(m(x + 1)),
        frozen(convolution),
        leaf(*shape),
    )


@pytest.mark.parametrize("affine", [True, False])
def test_frozen_batch_norm_becomes_affine(affine):
    prove(
        "frozen-input",
        lambda m, x: m(x + 1),
        lambda c, m, x: c.affine_batch_norm(m, x + 1),
        frozen(nn.BatchNorm2d(8, affine=affine)),
        leaf(*PLANE),
    )


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8).eval(),
        frozen(nn.BatchNorm2d(8)).train(),
        frozen(nn.Linear(16, 16)),
    ],
)
def test_quiet_where_the_input_is_needed_or_already_dropped(layer):
    assert not suggestions("frozen-input", lambda x: layer(x + 1), leaf(*PLANE))


def test_frozen_linear_gets_no_advice_at_all():
    function, args = case("frozen_linear")
    assert not inspector.inspect(function, *args).suggestions


def test_the_wrapper_stands_back_once_the_weight_is_unfrozen():
    conv, x = frozen(nn.Conv2d(8, 8, 3)), leaf(*PLANE)
    code = pasted(*suggestions("frozen-input", lambda: conv(x + 1)))
    conv.requires_grad_()
    (expected,) = torch.autograd.grad(conv(x + 1).sum(), conv.weight)
    (found,) = torch.autograd.grad(code.shape_only_conv(conv(x + 1)).sum(), conv.weight)
    assert torch.equal(found, expected)


def test_no_wrapper_is_offered_for_a_node_that_it_would_not_find():
    assert not suggestions("shape-only", nn.LocalResponseNorm(3), leaf(*PLANE))
