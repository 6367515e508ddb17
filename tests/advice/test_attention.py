import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import inspector
from tests.advice.proof import leaf, prove, suggestions

sdpa = F.scaled_dot_product_attention
LENGTH = 128
FUTURE = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
BIAS = torch.randn(LENGTH, LENGTH)


def inputs(*batch, width=16):
    return [leaf(*batch, LENGTH, size) for size in (16, 16, width)]


def by_hand(q, k, v, mask=lambda scores: scores, p=0.0):
    return F.dropout(mask(q @ k.mT / 4).softmax(-1), p) @ v


def by_einsum(q, k, v):
    scores = torch.einsum("bhid,bhjd->bhij", q, k) * 0.25
    return torch.einsum("bhij,bhjd->bhid", scores.softmax(-1), v)


@pytest.mark.parametrize("batch", [(2, 4), (8,), ()])
def test_hand_written_attention_is_fused(batch):
    prove("attention", by_hand, lambda c, *qkv: c.attention(*qkv), *inputs(*batch))


@pytest.mark.parametrize(
    ("attend", "mask"),
    [
        (lambda *qkv: by_hand(*qkv, lambda s: s.masked_fill(FUTURE, -torch.inf)), ~FUTURE),
        (lambda *qkv: by_hand(*qkv, lambda s: s + BIAS), BIAS),
        (by_einsum, None),
    ],
)
def test_attention_between_two_layers_is_fused(attend, mask):
    def run(attend, layers, x):
        qkv = layers[0](x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        return layers[1](attend(*qkv).transpose(1, 2).flatten(2))

    prove(
        "attention",
        lambda *args: run(attend, *args),
        lambda c, *args: run(lambda *qkv: c.attention(*qkv, mask), *args),
        nn.ModuleList([nn.Linear(64, 192), nn.Linear(64, 64)]),
        leaf(2, LENGTH, 64),
    )


@pytest.mark.parametrize(
    ("attend", "tensors", "reason"),
    [
        (lambda *qkv: by_hand(*qkv, p=0.1), inputs(2, 4), "no fused kernel has dropout"),
        (lambda *qkv: by_hand(*qkv, torch.tanh), inputs(2, 4), "more than scale"),
        (by_hand, inputs(2, 4, width=8), "not as wide"),
        (lambda *qkv: sdpa(*qkv, dropout_p=0.1), inputs(2, 4), "dropout is not zero"),
        (sdpa, [*inputs(2, 4), leaf(LENGTH, LENGTH)], "mask needs a gradient"),
        (sdpa, inputs(2, 2, 2), "more than four dimensions"),
        (sdpa, [leaf(2, 4, LENGTH, 16), *inputs(1, 4)[1:]], "broadcast"),
        (sdpa_kernel(SDPBackend.MATH)(sdpa), inputs(2, 4), "switched off"),
    ],
)
def test_attention_that_cannot_be_fused_says_why_and_is_recomputed(attend, tensors, reason):
    suggestion = prove(
        "attention",
        attend,
        lambda c, *args: c.recompute(attend, *args),
        *tensors,
        title="Recompute",
    )
    assert reason in suggestion.why
    assert suggestion.effect == "identical"
    assert (suggestion.only_on == "cpu") == ("fell back" in suggestion.why)


def test_turning_dropout_off_is_said_to_change_training():
    suggestion = prove(
        "attention",
        lambda *qkv: sdpa(*qkv, dropout_p=0.1),
        lambda c, *qkv: c.attention(*qkv, dropout_p=0.1),
        *inputs(2, 4),
        title="dropout off",
    )
    assert (suggestion.effect, suggestion.only_on) == ("changes-training", "cpu")


@pytest.mark.parametrize("batch", [(), (8,)] if torch.__version__ < "2.14" else [()])
def test_fewer_dimensions_become_four(batch):
    suggestion = prove("attention", sdpa, lambda c, *qkv: c.attention(*qkv), *inputs(*batch))
    assert "not 4-D" in suggestion.why


PADDING = torch.arange(LENGTH).expand(2, -1) > 100


@pytest.mark.parametrize("options", [{}, {"attn_mask": FUTURE}, {"key_padding_mask": PADDING}])
@pytest.mark.parametrize("is_self", [True, False])
def test_multi_head_attention_stops_returning_weights(options, is_self):
    suggestion = prove(
        "attention",
        lambda m, x, y: m(x, *[x if is_self else y] * 2, **options)[0] + y,
        lambda c, m, x, y: c.attend(m, x, *[x if is_self else y] * 2, **options) + y,
        nn.MultiheadAttention(32, 4, batch_first=True),
        leaf(2, LENGTH, 32),
        leaf(2, LENGTH, 32),
    )
    assert "need_weights=False" in suggestion.title
    assert suggestion.source.file.endswith("test_attention.py")


def test_weights_that_are_only_returned_can_go_but_not_those_in_the_loss():
    attention, x = nn.MultiheadAttention(32, 4), leaf(LENGTH, 2, 32)
    assert "need_weights" in inspector.inspect(attention, x, x, x).suggestions[0].title
    assert not suggestions("attention", lambda: sum(y.sum() for y in attention(x, x, x)))


@pytest.mark.parametrize("title", ["Recompute", "dropout off"])
def test_a_transformer_layer_falls_back_for_its_dropout(title):
    def attend(attention, x):
        return attention(x, x, x, need_weights=False)[0]

    def rewritten(c, attention, x):
        if title == "Recompute":
            return c.recompute(attend, attention, x)
        c.stop_attention_dropout(attention)
        return attend(attention, x)

    attention = nn.MultiheadAttention(32, 4, dropout=0.1)
    prove("attention", attend, rewritten, attention, leaf(LENGTH, 2, 32), title=title)


def test_quiet_on_fused_attention_and_on_a_softmax_that_is_not_attention():
    assert not suggestions("attention", sdpa, *inputs(2, 4))
    assert not suggestions("attention", lambda q, k, _: (q @ k.mT).softmax(-1), *inputs(2, 4))
