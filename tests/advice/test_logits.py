import pytest
import torch
import torch.nn.functional as F
from torch import nn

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
        lambda c, head, x, labels: c.loss_of_labelled_rows(head, x + 1, labels, **options),
        *batch(48, dtype),
    )
    assert "75%" in suggestion.why


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_is_chunked(reduction, smoothing):
    prove(
        "logits",
        lambda *args: loss(*args, reduction=reduction, label_smoothing=smoothing),
        lambda c, head, x, y: (
            c.chunked_loss(head, x + 1, y, label_smoothing=smoothing).flatten().squeeze()
        ),
        *batch(5),
    )


def test_a_hand_written_loss_is_chunked():
    prove(
        "logits",
        lambda head, x, y: -head(x + 1).log_softmax(-1).gather(-1, y[..., None]).squeeze(-1),
        lambda c, head, x, y: c.chunked_loss(head, x + 1, y),
        *batch(),
    )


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
