"""Small programs that behave like public bug reports, with their cures and their look-alikes.

`case(name)` gives `(function, arguments)`, and `function(*arguments)` is a scalar loss.
"""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

CASES = {}


def case(name):
    torch.manual_seed(0)
    return CASES[name]()


def variants(**settings):
    """Register a builder under each keyword, with that keyword's value as its argument."""

    def register(build):
        CASES.update({name: partial(build, setting) for name, setting in settings.items()})
        return build

    return register


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def images():
    return leaf(4, 16, 32, 32)


# Lightning-AI/pytorch-lightning#21611: a weight is cast, and saved, at each step of a loop.
@variants(casts_uncached=(False, True), casts_cached=(True, True), casts_frozen=(True, False))
def _casts(setting):
    cache, trainable = setting

    def run(cell, state):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache):
            for _ in range(16):
                state = cell(state).tanh()
        return state.float().sum()

    return run, (nn.Linear(128, 128, bias=False).requires_grad_(trainable), leaf(4, 128))


# pytorch/pytorch#147623: on a GPU the flag picks another node. On a CPU it changes nothing.
@variants(cudnn_on=True, cudnn_off=False)
def _batch_norm(enabled):
    def run(norm, x):
        with torch.backends.cudnn.flags(enabled=enabled):
            return norm(x + 1)[:, :, 0].sum()

    return run, (nn.BatchNorm2d(16), images())


def _loss_over_all_rows(hidden, head, labels):
    losses = pytest.importorskip("transformers.loss.loss_utils")
    return losses.ForCausalLMLoss(F.linear(hidden, head), labels, len(head))


def _loss_over_labelled_rows(hidden, head, labels):
    following = labels[:, 1:]
    labelled = following != -100
    return F.cross_entropy(F.linear(hidden[:, :-1][labelled], head).float(), following[labelled])


# huggingface/transformers#38452: log-probabilities are kept for tokens that have no label.
@variants(logits_all_rows=_loss_over_all_rows, logits_labelled_rows=_loss_over_labelled_rows)
def _logits(loss):
    pytest.importorskip("transformers.loss.loss_utils")
    labels = torch.randint(2048, (2, 128))
    labels[:, :96] = -100
    head = (torch.randn(2048, 32) / 10).bfloat16().requires_grad_()
    return loss, (leaf(2, 128, 32, dtype=torch.bfloat16), head, labels)


# huggingface/diffusers#9850: checkpointing is switched on, and eval mode skips it.
@variants(checkpointing_in_eval=False, checkpointing_in_training=True)
def _checkpointing(training):
    hf = pytest.importorskip("transformers")
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64}
    model = hf.LlamaModel(
        hf.LlamaConfig(**sizes, num_hidden_layers=4, num_attention_heads=4, use_cache=False)
    )
    model.gradient_checkpointing_enable()

    def run(model, tokens):
        return model(tokens).last_hidden_state[..., 0].sum()

    return run, (model.train(training), torch.randint(64, (2, 64)))


# huggingface/transformers#26221: a reentrant checkpoint on a frozen input drops its parameters.
@variants(frozen_input_reentrant=True, frozen_input_not_reentrant=False)
def _frozen_input(reentrant):
    def run(block, head, x):
        return head(checkpoint(block, x, use_reentrant=reentrant)).sum()

    block = nn.Sequential(nn.Linear(64, 64), nn.GELU())
    return run, (block, nn.Linear(64, 1), torch.randn(64, 64))


def _norm_stack(x, weight):
    for _ in range(4):
        x = x + F.silu(F.rms_norm(x, (256,), weight, 1e-6))
    return x.float().sum()


# pytorch/pytorch#164939: the same source saves other tensors once it is compiled.
@variants(rms_norm_eager=False, rms_norm_compiled=True)
def _rms_norm(compiled):
    backend = "aot_eager_decomp_partition"
    run = torch.compile(_norm_stack, backend=backend) if compiled else _norm_stack
    weight = torch.ones(256, dtype=torch.bfloat16, requires_grad=True)
    return run, (leaf(64, 256, dtype=torch.bfloat16), weight)


class ParkedExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.out = x.exp()
        return ctx.out

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.out


class SavedExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(out := x.exp())
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


# pytorch/pytorch#25340: an output parked on ctx outlives backward.
@variants(ctx_attribute=ParkedExp, ctx_saved=SavedExp)
def _ctx(function):
    return (lambda x: function.apply(x).sum()), (leaf(256, 256),)


# pytorch/pytorch#16577: CPU dropout keeps a float mask.
@variants(
    dropout_float_mask=lambda x: F.dropout(x, 0.25),
    dropout_bool_mask=lambda x: torch.native_dropout(x, 0.25, True)[0],
    dropout_by_channel=lambda x: F.dropout2d(x, 0.25),
)
def _dropout(drop):
    return (lambda x: drop(x + 1).sum()), (images(),)


# pytorch/pytorch#133566: frozen convolution and batch norm keep their inputs. Linear does not.
@variants(frozen_conv_and_norm=True, frozen_linear=False)
def _frozen(convolves):
    if convolves:
        model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        model[1].running_mean.normal_()
        model[1].running_var.uniform_(0.5, 2)
    else:
        model = nn.Linear(32, 32)
    return (lambda model, x: model(x + 1).sum()), (model.eval().requires_grad_(False), images())


def _halve_some_rows(x, _):
    rows = torch.arange(len(x)) % 8 == 0
    x[rows] = x[rows] * 0.5
    return x


# pytorch/pytorch#24853: `index` once kept its input for the shape alone. `gather` still does.
@variants(
    index_then_write=_halve_some_rows,
    gather=lambda x, columns: x.gather(1, columns),
    gather_by_index=lambda x, columns: x[torch.arange(len(x))[:, None], columns],
)
def _picking(pick):
    arguments = leaf(256, 256), torch.randint(256, (256, 1))
    return (lambda x, columns: pick(x + 1, columns).sum()), arguments


# pytorch/vision#807: a skip connection added in place overwrites what ReLU saved.
@variants(skip_in_place=True, skip_out_of_place=False)
def _skip(in_place):
    def run(x, skip):
        hidden = x.relu()
        if in_place:
            hidden += skip
        else:
            hidden = hidden + skip
        return hidden.sum()

    return run, (leaf(256, 256), torch.randn(256, 256))


# pytorch/pytorch#154128: a broadcasting matmul copies the weight for each batch element.
@variants(broadcast_matmul=torch.matmul, broadcast_einsum=partial(torch.einsum, "bgik,gkj->bgij"))
def _broadcast(multiply):
    return (lambda x, weight: multiply(x, weight).sum()), (leaf(32, 8, 1, 48), leaf(8, 48, 48))


# pytorch/pytorch#85485: max pooling keeps its input for the shape, and so may the op before it.
@variants(max_pool=lambda x: x + 1, max_pool_after_relu=torch.relu)
def _max_pool(before):
    return (lambda x: F.max_pool2d(before(x), 2).sum()), (images(),)


# pytorch/pytorch#100347: by default the attention weights are returned, so nothing is fused.
@variants(attention_with_weights={}, attention_without_weights={"need_weights": False})
def _multihead(options):
    attention = nn.MultiheadAttention(32, 4, batch_first=True)
    return (lambda model, x: model(x, x, x, **options)[0].sum()), (attention, leaf(2, 256, 32))


# pytorch/pytorch#55321: with no weight and no bias, their slots are undefined.
@variants(undefined_slots=None)
def _undefined(_):
    return (lambda x: F.layer_norm(x + 1, (256,))[:, 0].sum()), (leaf(256, 256),)


# pytorch/pytorch#115255: a pack hook that returns its argument leaks saved outputs.
@variants(hook_cycle=lambda tensor: tensor, hook_detaching=torch.Tensor.detach)
def _pack_hook(pack):
    def run(x):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return x.tanh().sum()

    return run, (leaf(256, 256),)


# huggingface/transformers#6999: a running total keeps the graph of every step.
@variants(
    running_loss=(False, True),
    running_loss_detached=(True, True),
    running_loss_in_eval=(False, False),
    running_loss_in_eval_detached=(True, False),
)
def _running_loss(setting):
    detaches, trains = setting

    def run(model, x):
        total = torch.zeros(())
        for _ in range(20):
            loss = model(x).square().mean()
            if trains:
                torch.autograd.grad(loss, list(model.parameters()))
            total += loss.detach() if detaches else loss
        return total + model(x).square().mean()

    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
    return run, (model, torch.randn(64, 64))


_attend = F.scaled_dot_product_attention


# pytorch/pytorch#98940: dropout, or inputs of rank 3, send fused attention down its math path.
@variants(
    sdpa_dropout=partial(_attend, dropout_p=0.1),
    sdpa_dropout_checkpointed=partial(checkpoint, _attend, dropout_p=0.1, use_reentrant=False),
    sdpa_fused=_attend,
    sdpa_rank_3=lambda *qkv: _attend(*(each.flatten(0, 1) for each in qkv)),
)
def _sdpa(attend):
    return (lambda *qkv: attend(*qkv).sum()), tuple(leaf(2, 4, 256, 8) for _ in range(3))


class SquareSavingNone(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, None)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def _deep(x):
    for _ in range(1500):
        x = x.tanh()
    return x


# szagoruyko/pytorchviz#75, #71 and #69: a saved None, a long chain, two saves of one storage.
@variants(
    saved_none=lambda x: SquareSavingNone.apply(x + 1),
    deep_chain=_deep,
    aliased_saves=lambda x: x.tanh().t().sin(),
)
def _hard_to_draw(function):
    return (lambda x: function(x).sum()), (leaf(16, 16),)


# ViCCo-Group/thingsvision#150: one token pins them all. A copy helps unless tanh holds them too.
@variants(
    pinning_view=(lambda x: x + 1, False),
    pinning_view_copied=(lambda x: x + 1, True),
    shared_view=(torch.tanh, False),
    shared_view_copied=(torch.tanh, True),
)
def _view(setting):
    activation, copies = setting

    def run(head, x):
        first = activation(x)[:, 0]
        return head(first.clone() if copies else first).sum()

    return run, (nn.Linear(64, 3), leaf(8, 128, 64))
