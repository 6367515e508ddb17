from contextlib import nullcontext

import pytest
import torch

import inspector
from tests.rewrite import programs
from tests.rewrite.support import IN_PLACE, bits
from tests.support.allocator import allocation


def copying_every_save():
    """Gives the right gradient whatever is written later."""

    def copy(tensor):
        memory = tensor.untyped_storage().clone()
        return tensor.new_empty(0).set_(
            memory, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    return torch.autograd.graph.saved_tensors_hooks(copy, lambda tensor: tensor)


def outcome(block, seed, writes_afterwards=False):
    """The bits of all that a step leaves behind, or None for torch's in-place error."""
    state = programs.State(seed)
    with block():
        loss, held = programs.run(seed, state)
    if writes_afterwards:
        programs.write_afterwards(seed, state, held)
    results = [bits(each) for each in (loss, *held, state.mean, torch.get_rng_state())]
    if seed % 2:
        held.clear()
    try:
        for retain_graph in (True, False)[seed % 3 > 0 :]:
            loss.backward(retain_graph=retain_graph)
    except RuntimeError as error:
        assert IN_PLACE in str(error)
        return None
    return results + [bits(leaf.grad) for leaf in state.leaves]


@pytest.mark.parametrize(
    "seeds", [range(start, start + 50) for start in range(0, 400, 50)], ids=str
)
def test_a_program_gives_the_same_bits_or_the_right_ones_where_torch_refuses(seeds):
    for seed in seeds:
        plain, slimmed = outcome(nullcontext, seed), outcome(inspector.slim, seed)
        if plain is None and slimmed is not None:
            plain = outcome(copying_every_save, seed)
        assert slimmed == plain, seed


@pytest.mark.parametrize("seeds", [range(1000, 1100), range(1100, 1200)], ids=str)
def test_a_write_after_the_block_gives_the_right_gradient_or_the_error(seeds):
    for seed in seeds:
        right, plain, slimmed = (
            outcome(block, seed, writes_afterwards=True)
            for block in (copying_every_save, nullcontext, inspector.slim)
        )
        if plain == right:
            assert slimmed in (right, None), seed


def held_bytes(block, seed):
    state = programs.State(seed)

    def run():
        with block():
            return programs.run(seed, state)

    return allocation(run).held


def test_a_program_never_holds_more_and_most_hold_less():
    pairs = {
        seed: (held_bytes(nullcontext, seed), held_bytes(inspector.slim, seed))
        for seed in range(80)
    }
    assert [seed for seed, (plain, slimmed) in pairs.items() if slimmed > plain] == []
    assert sum(slimmed < plain for plain, slimmed in pairs.values()) > len(pairs) / 2
