import copy
import itertools
import os
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import inspector
from inspector import examples
from inspector.rewrite import measuring, verification
from inspector.rewrite.verification import run_trials
from tests.rewrite.support import N, bits, leaf
from tests.support.allocator import allocation, graph_bytes


@pytest.fixture(autouse=True)
def one_timing(monkeypatch):
    monkeypatch.setattr(measuring, "_MOST_TIMINGS", 1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(N, N), nn.BatchNorm1d(N), nn.Linear(N, N)

    def forward(self, x):
        return F.dropout(self.last(F.gelu(self.norm(self.first(x))))).sin().mean()


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def x():
    return torch.randn(N, N)


def state_of(model, *tensors):
    gradients = [parameter.grad for parameter in model.parameters()]
    tensors = (*model.state_dict().values(), *gradients, *tensors, torch.get_rng_state())
    return list(map(bits, tensors)), [sorted(vars(module)) for module in model.modules()]


def test_each_trial_has_the_allocators_figures(net, x):
    def slimmed(*rules):
        return inspector.slim(*rules)(net)

    def peak(model):
        net.zero_grad()
        return allocation(lambda: model(x).backward()).peak

    trials = {trial.name: trial for trial in inspector.verify(net, x)}
    assert list(trials) == ["masks", "recompute", "all of slim"]
    for trial, model in zip(
        trials.values(), (slimmed("masks"), slimmed("recompute"), slimmed()), strict=True
    ):
        assert trial.bytes_before == graph_bytes(lambda: net(x))
        assert trial.bytes_after == graph_bytes(lambda model=model: model(x))
        assert (trial.peak_before, trial.peak_after) == (peak(net), peak(model))
        assert (trial.effect, trial.gradient_difference) == ("identical", 0)
        assert trial.seconds_before > 0 < trial.seconds_after


def test_a_gpt_is_checkpointed_as_suggested_and_the_predictions_are_the_reports():
    model, tokens = examples.GPT(vocab=256, width=64), torch.randint(256, (2, 65))
    report, before = inspector.inspect(model, tokens), state_of(model)
    trials = {trial.name: trial for trial in inspector.verify(model, tokens)}
    checkpoints = [suggestion for suggestion in report.suggestions if suggestion.wraps]
    assert checkpoints and state_of(model) == before
    for suggestion in checkpoints:
        trial = trials[suggestion.title]
        assert (
            trial.predicted_bytes
            == suggestion.bytes_freed
            == pytest.approx(trial.bytes_freed, rel=0.05)
        )
    assert trials["all of slim"].predicted_bytes == report.findings.slim_bytes_freed
    assert {trial.effect for trial in trials.values()} == {"identical"}


def test_a_model_with_nothing_to_gain_has_one_trial(x):
    layer = nn.Linear(N, N)
    (trial,) = inspector.verify(lambda x: layer(x).sum(), x)
    assert (trial.name, trial.bytes_freed, trial.notes) == ("all of slim", 0, ())


@pytest.mark.parametrize("interrupted_at", [None, 1, 2, 8])
def test_the_model_and_its_inputs_are_left_as_they_were(net, x, interrupted_at):
    net(x).backward()
    before, calls = state_of(net, x), []

    def step(x):
        loss = net(x.mul_(2))
        calls.append(None)
        if len(calls) == interrupted_at:
            raise KeyboardInterrupt
        return loss

    with pytest.raises(KeyboardInterrupt) if interrupted_at else nullcontext():
        assert {trial.effect for trial in inspector.verify(step, x)} == {"identical"}
    assert state_of(net, x) == before
    assert not torch._C._len_torch_function_stack() and not torch.autograd._profiler_enabled()


def test_a_model_that_carries_its_graph_over_starts_afresh_each_time(x):
    class Recurrent(Net):
        state = 0

        def forward(self, x):
            self.state = self.first(x + self.state).tanh()
            return self.state.relu().sum()

    assert {trial.effect for trial in inspector.verify(Recurrent(), x)} == {"identical"}


def test_progress_is_shown_or_passed_on(net, x, capsys):
    told = []
    run_trials(net, (x,), {}, lambda *progress: told.append(progress))
    assert [done for done, _, _ in told] == list(range(told[-1][1]))
    assert capsys.readouterr().out == ""
    inspector.compare(net, net, x)
    assert "[4/4] running rewritten" in capsys.readouterr().out


def test_an_original_that_is_not_deterministic_is_named(net, x):
    trial = inspector.compare(
        *[lambda x: net(x + os.urandom(2)[0] * x.sin() / 99 + os.urandom(1)[0] * x.cos() / 999)]
        * 2,
        x,
    )
    assert "not deterministic" in trial.notes[0]
    assert trial.effect != "identical"


def test_a_lost_gradient_is_named(net, x):
    def frozen_start(x):
        return F.dropout(net.last(F.gelu(net.norm(net.first(x).detach())))).sin().mean()

    trial = inspector.compare(net, frozen_start, x)
    assert trial.effect == "changes-training"
    assert "The gradient is lost for first.bias, first.weight." in trial.notes


def test_checkpointing_everything_frees_bytes_but_not_the_peak(net):
    net.eval()
    trial = inspector.compare(net, lambda x: checkpoint(net, x, use_reentrant=False), leaf(1024, N))
    assert trial.bytes_after < trial.bytes_before / 10
    assert trial.effect == "identical"
    assert "the peak does not" in trial.notes[0]


def test_statistics_that_update_twice_change_training(net, x):
    trial = inspector.compare(net, lambda x: checkpoint(net, x, use_reentrant=False), x)
    assert (trial.gradient_difference, trial.effect) == (0, "changes-training")
    assert "norm.running_mean" in trial.notes[0]


@pytest.mark.parametrize(
    ("activation", "effect"),
    [
        (F.silu, "identical"),
        (lambda h: h * h.sigmoid(), "rounding"),
        (F.gelu, "changes-training"),
        (lambda h: F.silu(h) * torch.nan, "changes-training"),
    ],
)
def test_the_effect_is_measured(x, activation, effect):
    w = leaf(N, N)
    functions = [lambda x, f=f: f(x @ w).sum() for f in (F.silu, activation)]
    trial = inspector.compare(*functions, x)
    first, second = (torch.autograd.grad(function(x), w)[0] for function in functions)
    assert trial.effect == effect
    assert trial.gradient_difference == (first - second).abs().max().nan_to_num(
        torch.inf, torch.inf
    )


@pytest.mark.parametrize("wrap", [lambda twin: twin, nn.Sequential])
def test_a_separate_copy_is_matched_parameter_by_parameter(net, x, wrap):
    twin = copy.deepcopy(net)
    assert inspector.compare(net, wrap(twin), x).effect == "identical"
    twin.last.bias.requires_grad_(False)
    assert "lost for last.bias." in inspector.compare(net, wrap(twin), x).notes[0]


def test_a_copy_with_other_weights_changes_training(net, x):
    trial = inspector.compare(net, Net(), x)
    assert trial.effect == "changes-training" and trial.gradient_difference > 0


def test_keywords_sparse_gradients_and_inputs_with_a_history():
    table = nn.Embedding(500, N, sparse=True)
    scale = leaf(N).exp()

    def loss(tokens, *, target):
        return {"loss": (table(tokens) * target).relu().sum()}

    trials = inspector.verify(loss, torch.arange(200), target=scale)
    assert {trial.effect for trial in trials} == {"identical"}
    scale.sum().backward()


def test_results_show_as_tables_with_the_users_text_escaped(x):
    model = nn.ModuleDict({"<b>[red]": nn.Linear(N, N), "last": nn.Linear(N, N)})
    first, last = model.values()
    trial = inspector.compare(
        lambda x: model["last"](first(x)).sum(), lambda x: last(first(x).detach()).sum(), x
    )
    assert str(trial).split()[:4] == ["Rewrite", "Kept", "Freed", "Predicted"]
    assert "<b>[red].weight" in str(trial)
    assert trial._repr_html_().startswith("<table>") and "&lt;b&gt;[red]" in trial._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: inspector.verify(nn.Linear(N, N), x), "needs a scalar loss"),
        (lambda x: inspector.verify(x), "Cannot run a tensor"),
        (lambda x: inspector.compare(Net(), x), "Cannot run a tensor"),
        (lambda x: inspector.verify(Net().requires_grad_(False), x), "every parameter is frozen"),
    ],
)
def test_bad_input_is_explained(x, call, message):
    with pytest.raises(inspector.InspectorError, match=message):
        call(x)


def test_noise_in_one_gradient_excuses_nothing_else(net, x):
    w, runs = leaf(N), itertools.count()
    w.register_hook(lambda gradient: gradient + next(runs))

    def original(x):
        return net(x) + w.sum()

    def effect_and_notes(rewritten):
        trial = inspector.compare(original, rewritten, x)
        assert "not deterministic" in trial.notes[0]
        return trial.effect, " ".join(trial.notes[1:])

    assert effect_and_notes(original)[0] != "changes-training"
    assert effect_and_notes(lambda x: original(x) + 2) == (
        "changes-training",
        "The loss differs by 2.",
    )
    effect, notes = effect_and_notes(lambda x: checkpoint(net, x, use_reentrant=False) + w.sum())
    assert effect == "changes-training" and "norm.running_mean" in notes
    tilt = net.last.bias
    effect, _ = effect_and_notes(lambda x: original(x) + (tilt - tilt.detach()).sum() / 10)
    assert effect == "changes-training"


def test_parameters_inside_a_reentrant_checkpoint_are_compared(net, x):
    def through(last):
        return lambda x: checkpoint(last, net.first(x), use_reentrant=True).sum()

    def without_weight(h):
        return F.linear(h, net.last.weight.detach(), net.last.bias)

    trial = inspector.compare(lambda x: net.last(net.first(x)).sum(), through(net.last), x)
    assert (trial.effect, trial.notes) == ("identical", ())
    trial = inspector.compare(through(net.last), through(without_weight), x)
    assert trial.notes == ("The gradient is lost for last.weight.",)


def test_a_bare_parameter_inside_a_reentrant_checkpoint_keeps_its_gradient(x):
    class OutOfSight:
        weight = nn.Parameter(torch.randn(N, N))

    def loss(x):
        return checkpoint(lambda h: h @ OutOfSight.weight, x, use_reentrant=True).sum()

    inspector.verify(loss, x.requires_grad_())
    assert OutOfSight.weight.grad is None


def test_a_trial_that_raises_is_reported_and_the_rest_go_on(net, x, monkeypatch):
    def broken():
        raise ValueError("no good\nat all")

    def candidates(baseline):
        return [("broken", broken, None), ("sound", inspector.slim, None)]

    monkeypatch.setattr(verification, "_candidates", candidates)
    trials = inspector.verify(net, x)
    assert [trial.effect for trial in trials] == ["failed", "identical"]
    assert (trials[0].bytes_freed, trials[0].notes) == (0, ("The step raised ValueError: no good",))
    assert str(trials).splitlines()[2].split() == ["broken", *"------", "failed"]


def test_a_small_gradient_that_flips_its_sign_is_not_rounding(net, x):
    small = leaf(N)

    def with_slope(slope):
        def loss(x):
            with torch.autocast("cpu"):
                return 1000 * net(x).float() + slope * (small - small.detach()).sum()

        return loss

    assert inspector.compare(with_slope(1e-4), with_slope(-1e-4), x).effect == "changes-training"


@pytest.mark.parametrize("autocast", [False, True])
def test_a_gradient_that_should_be_zero_is_all_rounding(net, x, autocast):
    """That of a bias before a batch norm."""

    def with_activation(activation):
        def loss(x):
            with torch.autocast("cpu", enabled=autocast):
                return net.last(activation(net.norm(net.first(x)))).float().square().sum()

        return loss

    functions = map(with_activation, (F.silu, lambda h: h * h.sigmoid()))
    assert inspector.compare(*functions, x).effect == "rounding"


def test_a_lazy_module_is_not_called_nondeterministic(x):
    model = nn.Sequential(nn.LazyLinear(N), nn.Dropout())
    trial = inspector.verify(lambda x: model(x).square().sum(), x)[-1]
    assert trial.effect == "identical" and "not deterministic" not in "".join(trial.notes)


@pytest.mark.parametrize("decay", [0.9, 0.99999])
@pytest.mark.parametrize("part", ["weight", "running_var"])
def test_a_dropped_update_in_place_changes_training(net, x, part, decay):
    average = nn.BatchNorm1d(N).requires_grad_(False)

    def updating(x):
        getattr(average, part).data.mul_(decay)
        return net(x)

    assert inspector.compare(updating, updating, x).effect == "identical"
    for pair in ((updating, net), (net, updating)):
        trial = inspector.compare(*pair, x)
        assert trial.effect == "changes-training" and part in trial.notes[0]


def test_a_cache_that_is_filled_in_place_is_fresh_for_each_run(x):
    layer, cache = nn.Linear(N, N), torch.zeros(2 * N, N)

    def loss(x):
        cache[:N] = layer(x).relu()
        return cache.square().sum()

    assert {trial.effect for trial in inspector.verify(loss, x)} == {"identical"}
    assert not cache.requires_grad and not cache.any()
