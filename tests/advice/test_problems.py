import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import inspector
from tests.advice.proof import leaf
from tests.support.cases import CASES, case

EXPECTED = {
    "checkpointing_in_eval": ("idle-checkpointing", "call train()"),
    "ctx_attribute": ("parked-on-ctx", "save_for_backward"),
    "frozen_input_reentrant": ("unreached-parameters", "use_reentrant=False"),
    "hook_cycle": ("hook-cycle", "detach()"),
    "running_loss": ("earlier-steps", "nodes stay, more each step"),
    "running_loss_in_eval": ("earlier-steps", "672.0 KiB"),
    "skip_in_place": ("overwritten", "needs the old values"),
}


def problems(function, *args):
    return inspector.inspect(function, *args).problems


def lines(problem):
    return [source.text for source in problem.sources]


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("name", CASES)
def test_each_reported_bug_has_its_problem_and_no_cure_has_one(name):
    function, args = case(name)
    found = problems(function, *args)
    if name in EXPECTED:
        kind, words = EXPECTED[name]
        assert [problem.kind for problem in found] == [kind]
        assert words in found[0].message
    else:
        assert not found


def test_an_overwrite_shows_both_lines_and_backward_agrees():
    def run(x):
        h = x.relu()
        h += 1
        return h.sum()

    x = leaf(8)
    (problem,) = problems(run, x)
    assert lines(problem) == ["h = x.relu()", "h += 1"]
    with pytest.raises(RuntimeError, match="inplace operation"):
        run(x).backward()
    (unobserved,) = inspector.inspect(run(x)).problems
    assert "ReluBackward0" in unobserved.message and not unobserved.sources


def test_an_overwrite_says_when_the_values_were_not_needed():
    def run(x):
        h = x + 1
        picked = h.gather(0, torch.tensor([1]))
        h[0] = 0
        return picked

    (problem,) = problems(run, leaf(8))
    assert "never reads those values" in problem.message


def test_out_is_explained_like_any_in_place_op():
    def run(x, scale):
        product = x * scale
        torch.add(scale, 1, out=scale)
        return product

    (problem,) = problems(run, leaf(8), torch.ones(8))
    assert "add(out=...)" in problem.message
    assert lines(problem) == ["product = x * scale", "torch.add(scale, 1, out=scale)"]


def test_repeats_of_an_overwrite_are_one_problem():
    def run(x):
        for _ in range(5):
            x = x.sigmoid().mul_(2)
        return x

    (problem,) = problems(run, leaf(8))
    assert len(problem.nodes) == 5


@pytest.mark.parametrize(
    ("pack", "is_wrong"), [(torch.detach, True), (lambda x: x.detach() + 0, False)]
)
def test_an_overwrite_under_a_hook_is_silently_wrong(pack, is_wrong):
    def run(x):
        with saved_tensors_hooks(pack, lambda x: x):
            return x.exp().add_(1).sum()

    x = leaf(8)
    assert [problem.kind for problem in problems(run, x)] == ["overwritten-unchecked"] * is_wrong
    assert torch.equal(torch.autograd.grad(run(x), x)[0], x.exp()) != is_wrong


def test_the_accumulating_line_is_named():
    function, args = case("running_loss")
    assert lines(*problems(function, *args))[0].startswith("total += ")


@pytest.mark.parametrize("detach", [False, True])
def test_a_total_that_is_only_logged_is_found_by_record(detach):
    net, total = nn.Linear(8, 8), 0
    with inspector.record() as recording:
        for batch in torch.randn(5, 4, 8):
            loss = net(batch).square().mean()
            loss.backward()
            total += loss.detach() if detach else loss
    found = [lines(problem)[0][:8] for problem in recording.report.problems]
    assert found == ([] if detach else ["total +="])


def test_a_list_of_losses_is_a_running_loss_too():
    net, x = nn.Linear(8, 8), torch.randn(5, 4, 8)
    losses = torch.stack([net(batch).square().mean() for batch in x])
    assert "5 forward passes" in inspector.inspect(losses.mean()).problems[0].message


@pytest.mark.parametrize("ran_backward", [True, False])
def test_a_state_that_was_not_detached(ran_backward):
    cell, x = nn.RNNCell(8, 8), torch.randn(4, 8)
    state = cell(x, cell(x))
    if ran_backward:
        state.sum().backward()

    def step(state):
        return cell(x, state).square().sum()

    (problem,) = problems(step, state)
    assert problem.kind == "earlier-steps"
    assert ("raise an error" in problem.message) == ran_backward
    assert lines(problem) == ["return cell(x, state).square().sum()"]
    assert not problems(step, state.detach())


def test_history_and_sums_that_are_meant_raise_no_alarm():
    encoder, cell, x = nn.Linear(8, 8), nn.RNNCell(8, 8), torch.randn(6, 4, 8)

    def loss_at_each_step():
        state, total = None, 0
        for step in x:
            state = cell(step, state)
            total = total + state.square().mean()
        return total

    def heads_on_one_trunk():
        trunk = encoder(x)
        return sum(cell(part).mean() for part in trunk)

    def penalty():
        return sum(p.square().sum() for p in [*cell.parameters(), *encoder.parameters()])

    assert not problems(cell, encoder(x[0]))
    assert not problems(loss_at_each_step)
    assert not problems(heads_on_one_trunk)
    assert not problems(penalty)


class Branches(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.second, self.run = nn.Linear(8, 8), nn.Linear(8, 8), forward

    def forward(self, x):
        return self.run(self, x)


@pytest.mark.parametrize(
    ("forward", "is_reached"),
    [
        (lambda m, x: m.second(x), False),
        (lambda m, x: m.second(m.first(x).detach()), False),
        (lambda m, x: m.second(checkpoint(m.first, x, use_reentrant=True)), True),
        (lambda m, x: m.second(checkpoint(m.first, x, use_reentrant=False)), True),
    ],
)
def test_parameters_are_reported_exactly_when_backward_misses_them(forward, is_reached):
    model, x = Branches(forward), leaf(4, 8)
    for found in problems(model, x), inspector.inspect(model(x), model).problems:
        assert ["first.weight and first.bias" in p.message for p in found] == [True] * (
            not is_reached
        )
    model(x).sum().backward()
    assert (model.first.weight.grad is not None) == is_reached


def test_a_teacher_is_not_a_mistake():
    student, teacher = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8))
    x = torch.randn(4, 8)
    assert not problems(lambda: F.mse_loss(student(x), teacher(x).detach()))


def test_a_flag_that_forward_ignores():
    model = Branches(lambda m, x: m.second(m.first(x).tanh()))
    model.use_checkpointing = True
    (problem,) = problems(model, leaf(4, 8))
    assert problem.kind == "idle-checkpointing" and "train()" not in problem.message


def test_a_run_that_failed_midway_blames_no_parameter():
    model = Branches(lambda m, x: (kept.append(m.first(x)), 1 / 0))
    kept = []
    with pytest.raises(ZeroDivisionError), inspector.record() as recording:
        model(leaf(4, 8))
    assert recording.report.partial and not recording.report.problems


@pytest.mark.parametrize("name", ["w_k", "W_k"])
def test_an_unused_parameter_is_found_whatever_its_name(name):
    model = nn.Linear(8, 8)
    model.register_parameter(name, nn.Parameter(torch.ones(8)))
    (problem,) = problems(model, torch.randn(4, 8))
    assert problem.kind == "unreached-parameters" and name in problem.message


@pytest.mark.parametrize(
    ("flag", "is_about_memory"),
    [("use_checkpoint", True), ("grad_checkpointing", True), ("loaded_from_checkpoint", False)],
)
def test_only_flags_about_memory_count_as_checkpointing(flag, is_about_memory):
    model = nn.Linear(8, 8)
    setattr(model, flag, True)
    assert bool(problems(model, torch.randn(4, 8))) == is_about_memory


def test_a_write_to_the_input_of_a_checkpoint():
    layer = nn.Linear(8, 8)

    def loss(x):
        hidden = layer(x)
        hidden += checkpoint(layer, hidden, use_reentrant=False)
        return hidden.sum()

    (problem,) = problems(loss, torch.randn(4, 8))
    assert problem.kind == "overwritten" and lines(problem)[0].startswith("hidden +=")
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss(torch.randn(4, 8)).backward()


def test_a_sum_that_backward_runs_on_is_the_loss():
    net = nn.Linear(8, 8)
    with inspector.record() as recording:
        sum(net(batch).square().mean() for batch in torch.randn(5, 4, 8)).backward()
    assert not recording.report.problems


def test_a_state_that_retain_graph_keeps_from_step_to_step():
    cell, state = nn.RNNCell(8, 8), None
    with inspector.record() as recording:
        for batch in torch.randn(3, 4, 8):
            state = cell(batch, state)
            state.sum().backward(retain_graph=True)
    assert [problem.kind for problem in recording.report.problems] == ["earlier-steps"]
