import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import inspector
from tests.advice.proof import leaf, pasted, prove, suggestions

sdpa = F.scaled_dot_product_attention
LENGTH = 128
FUTURE = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
LATE = torch.arange(LENGTH) >= 100
PADDED = LATE[:, None] | LATE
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
    prove("attention", by_hand, lambda c, *qkv: c.attention(*qkv, scale=0.25), *inputs(*batch))


@pytest.mark.parametrize(
    ("attend", "mask"),
    [
        (lambda *qkv: by_hand(*qkv, lambda s: s.masked_fill(FUTURE, -torch.inf)), ~FUTURE),
        (lambda *qkv: by_hand(*qkv, lambda s: s + BIAS), BIAS),
        (lambda *qkv: by_hand(*qkv, lambda s: s.masked_fill(PADDED, -1e9)), ~PADDED),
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
        lambda c, *args: run(lambda *qkv: c.attention(*qkv, mask, scale=0.25), *args),
        nn.ModuleList([nn.Linear(64, 192), nn.Linear(64, 64)]),
        leaf(2, LENGTH, 64),
    )


def test_the_scale_cannot_be_left_to_a_default():
    (suggestion,) = suggestions("attention", by_hand, *inputs(2, 4))
    with pytest.raises(TypeError, match="scale"):
        pasted(suggestion).attention(*inputs(2, 4))


@pytest.mark.parametrize("hidden", [FUTURE, PADDED, LATE.expand(2, 1, 1, -1)])
@pytest.mark.parametrize(
    "mask",
    [
        lambda s, hidden: s.masked_fill(hidden, -1e9),
        lambda s, hidden: s.masked_fill(hidden, torch.finfo(s.dtype).min),
        lambda s, hidden: (s * 4).masked_fill(hidden, -1e4) / 4,
        lambda s, hidden: torch.where(~hidden, s, -1e9),
    ],
)
def test_a_finite_fill_is_matched_even_in_rows_that_are_all_masked(mask, hidden):
    prove(
        "attention",
        lambda *qkv: by_hand(*qkv, lambda s: mask(s, hidden)),
        lambda c, *qkv: c.attention(*qkv, ~hidden, scale=0.25),
        *inputs(2, 4),
    )


def test_axes_that_einsum_moves_and_moves_back_are_no_obstacle():
    def by_tokens(q, k, v):
        weights = torch.einsum("bihd,bjhd->bhij", q, k).softmax(-1)
        return torch.einsum("bhij,bjhd->bihd", weights, v)

    def rewritten(c, *qkv):
        return c.attention(*(x.transpose(1, 2) for x in qkv), scale=1).transpose(1, 2)

    prove("attention", by_tokens, rewritten, *(leaf(2, LENGTH, 4, 16) for _ in range(3)))


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        (lambda s: s.softmax(-1).mT, "axes"),
        (lambda s: s.mT.softmax(-1).mT, "axes"),
        (lambda s: s.softmax(-2), "axes"),
        (lambda s: s.permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2), "axes"),
        (lambda s: s.flatten(-2).softmax(-1).view_as(s), "axes"),
        (lambda s: s.unflatten(-1, (2, -1)).softmax(-1).flatten(-2), "axes"),
        (lambda s: s.softmax(-1).transpose(0, 1), "axes"),
        (lambda s: s.masked_fill(FUTURE, 0.0).softmax(-1), "very negative"),
        (lambda s: s.masked_fill(FUTURE, -10).softmax(-1), "very negative"),
        (lambda s: s.masked_fill(FUTURE, torch.tensor(0.0)).softmax(-1), "very negative"),
        (lambda s: s.where(FUTURE, BIAS).softmax(-1), "very negative"),
        (lambda s: (s.masked_fill(FUTURE, -1e9) * -1).softmax(-1), "very negative"),
        (lambda s: ((s + BIAS) / 4).softmax(-1), "more than scale"),
        (lambda s: s.add(BIAS, alpha=2).softmax(-1), "more than scale"),
        (lambda s: (s + FUTURE).softmax(-1), "more than scale"),
    ],
)
def test_what_only_resembles_attention_is_recomputed(weights, reason):
    def attend(q, k, v):
        return weights(q @ k.mT) @ v

    suggestion = prove("attention", attend, lambda c, *x: c.recompute(attend, *x), *inputs(2, 2))
    assert reason in suggestion.why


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


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"add_bias_kv": True},
        {"add_zero_attn": True},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
)
@pytest.mark.parametrize(
    "masks",
    [
        lambda: {"attn_mask": FUTURE},
        lambda: {"attn_mask": BIAS},
        lambda: {"attn_mask": torch.ones(200, 200, dtype=torch.bool).triu(1)[:LENGTH, :LENGTH]},
        lambda: {"key_padding_mask": PADDING},
    ],
)
def test_the_mask_that_multi_head_attention_pads_is_counted(extra, masks):
    options = masks()
    prove(
        "attention",
        lambda m, x: m(x, x, x, **options)[0],
        lambda c, m, x: c.attend(m, x, x, x, **options),
        nn.MultiheadAttention(32, 4, batch_first=True, **extra),
        leaf(2, LENGTH, 32),
    )


def test_the_causal_hint_replaces_the_mask_unless_a_key_is_appended():
    options = {"attn_mask": FUTURE, "is_causal": True}
    x = leaf(LENGTH, 2, 32)

    def attend(m, x):
        return m(x, x, x, **options)[0]

    plain = nn.MultiheadAttention(32, 4)
    prove("attention", attend, lambda c, m, x: c.attend(m, x, x, x, **options), plain, x)
    longer = nn.MultiheadAttention(32, 4, add_bias_kv=True)
    prove("attention", attend, lambda c, m, x: c.recompute(attend, m, x), longer, x)


@pytest.mark.parametrize("extra", [{"add_bias_kv": True}, {"add_zero_attn": True}])
@pytest.mark.parametrize(
    "masks",
    [
        lambda: {"attn_mask": FUTURE, "key_padding_mask": PADDING},
        lambda: {"attn_mask": BIAS, "key_padding_mask": PADDING * -1e9},
        lambda: {"attn_mask": FUTURE.repeat(8, 1, 1)},
        lambda: {"attn_mask": FUTURE.expand(8, -1, -1)},
        lambda: {"attn_mask": BIAS.expand(8, -1, -1)},
    ],
)
def test_quiet_where_the_mask_would_be_as_large_as_the_weights(extra, masks):
    attention, x = nn.MultiheadAttention(32, 4, batch_first=True, **extra), leaf(2, LENGTH, 32)
    assert not suggestions("attention", lambda: attention(x, x, x, **masks())[0])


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
