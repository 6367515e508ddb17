import pytest
import torch
import torch.nn.functional as F
from torch import nn

import inspector
from tests.advice.proof import leaf, loss_of, pasted, prove, suggestions
from tests.support.allocator import allocation

CLASSES = 1024


def batch(ignored=0, dtype=torch.float32):
    labels = torch.randint(CLASSES, (2, 64))
    labels[:, :ignored] = -100
    return nn.Linear(32, CLASSES, dtype=dtype), leaf(2, 64, 32, dtype=dtype), labels


def loss(head, x, labels, **options):
    return F.cross_entropy(head(x + 1).float().flatten(0, 1), labels.flatten(), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"label_smoothing": 0.1}])
def test_ignored_rows_are_dropped_first(options, dtype):
    suggestion = prove(
        "logits",
        lambda *args: loss(*args, **options),
        lambda c, head, x, labels: c.loss_of_labelled_rows(head, x + 1, labels),
        *batch(48, dtype),
    )
    assert "75%" in suggestion.why


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_is_chunked(reduction, smoothing):
    prove(
        "logits",
        lambda *args: loss(*args, reduction=reduction, label_smoothing=smoothing),
        lambda c, head, x, y: c.chunked_loss(head, x + 1, y).flatten().squeeze(),
        *batch(5),
    )


def test_a_hand_written_loss_is_chunked():
    prove(
        "logits",
        lambda head, x, y: -head(x + 1).log_softmax(-1).gather(-1, y[..., None]).squeeze(-1),
        lambda c, head, x, y: c.chunked_loss(head, x + 1, y),
        *batch(),
    )


PRIOR = torch.rand(CLASSES)
BY_ROW = torch.rand(2, 64, 1) + 0.5
BANNED = torch.rand(2, 64, CLASSES) < 0.5


def adjusted_loss(adjust, head, x, labels):
    return F.cross_entropy(adjust(head(x + 1)).flatten(0, 1), labels.flatten())


@pytest.mark.parametrize(("ignored", "name"), [(5, "chunked_loss"), (48, "loss_of_labelled_rows")])
@pytest.mark.parametrize(
    ("op", "adjust"),
    [
        ("div", lambda z: z / 0.07),
        ("tanh", lambda z: 2 * torch.tanh(z / 2)),
        ("add", lambda z: z + PRIOR.log()),
        ("mul", lambda z: z.double() * PRIOR),
        ("masked_fill", lambda z: z.masked_fill(PRIOR < 0.1, -5.0)),
    ],
)
def test_ops_on_the_logits_must_be_passed_in(op, adjust, ignored, name):
    args = batch(ignored)
    suggestion = prove(
        "logits",
        lambda *args: adjusted_loss(adjust, *args),
        lambda c, head, x, y: getattr(c, name)(head, x + 1, y, adjust=adjust),
        *args,
    )
    assert f"{op} (line {adjust.__code__.co_firstlineno})" in suggestion.code
    with pytest.raises(TypeError, match="adjust"):
        getattr(pasted(suggestion), name)(*args)


def test_a_learned_temperature_gets_its_gradient():
    prove(
        "logits",
        lambda t, *args: adjusted_loss(lambda z: z * t.exp(), *args),
        lambda c, t, head, x, y: c.chunked_loss(head, x + 1, y, adjust=lambda z: z * t.exp()),
        leaf(),
        *batch(),
    )


@pytest.mark.parametrize(
    "adjust",
    [
        lambda z: z / BY_ROW,
        lambda z: z + BY_ROW[:, :1],
        lambda z: z.masked_fill(BANNED, -1e9),
        lambda z: 64 * (z - 0.3 * BANNED),
        lambda z: z + leaf(2, 64, CLASSES),
        lambda z: z / z.detach().std(),
        lambda z: z - z.detach().mean((0, 1)),
        lambda z: (z[:1].mul_(2), z)[1],
    ],
)
def test_quiet_where_rows_are_not_treated_alike(adjust):
    assert not suggestions("logits", lambda *args: adjusted_loss(adjust, *args), *batch())


@pytest.mark.parametrize(
    "function",
    [
        lambda head, x, y: F.cross_entropy(head(x).T, y),
        lambda head, x, y: F.nll_loss(head(x).log_softmax(-1).T, y),
        lambda head, x, y: head(x).log_softmax(-1).gather(0, y[:, None]),
        lambda head, x, y: F.cross_entropy(head(x) + y.float()[:, None], y),
        lambda head, x, y: F.cross_entropy(torch.addmm(torch.eye(256), x, head.weight.T), y),
        lambda head, x, y: F.cross_entropy(x @ x.T / 0.1, y),
        lambda head, x, y: F.cross_entropy(F.normalize(x) @ F.normalize(x + 1).T / 0.1, y),
    ],
)
def test_quiet_where_a_square_matrix_only_looks_like_logits(function):
    assert not suggestions("logits", function, nn.Linear(8, 256), leaf(256, 8), torch.arange(256))


def test_rows_may_be_shifted_and_transposed():
    prove(
        "logits",
        lambda head, x, y: F.cross_entropy(
            head(x + 1)[:, :-1].transpose(0, 1).flatten(0, 1), y[:, 1:].T.flatten()
        ),
        lambda c, head, x, y: c.chunked_loss(head, (x + 1)[:, :-1].transpose(0, 1), y[:, 1:].T),
        *batch(),
    )


def test_with_no_calls_only_a_bare_layer_is_known_to_treat_rows_alike():
    def rules(adjust):
        report = inspector.inspect(adjusted_loss(adjust, *batch()))
        return [suggestion.rule for suggestion in report.suggestions]

    assert "logits" in rules(lambda z: z)
    assert "logits" not in rules(lambda z: z + BY_ROW)


def test_chunks_lower_the_peak():
    head, x, labels = batch()
    chunked = pasted(*suggestions("logits", loss, head, x, labels)).chunked_loss

    def peak(function):
        return allocation(lambda: torch.autograd.grad(loss_of(function(head, x, labels)), x)).peak

    assert peak(chunked) < peak(loss) / 2


def test_quiet_where_the_logits_are_small_or_have_another_use():
    def with_z_loss(head, x, labels):
        logits = head(x).flatten(0, 1)
        return F.cross_entropy(logits, labels.flatten()) + logits.logsumexp(-1).mean()

    assert not suggestions("logits", with_z_loss, *batch())
    narrow = nn.Linear(1024, 2), leaf(2, 64, 1024), torch.randint(2, (2, 64))
    assert not suggestions("logits", loss, *narrow)
