"""Graphs of many shapes, for what must fold and draw any of them."""

import copy
import random

import torch
from torch import nn

import inspector

OPS = (torch.sin, torch.cos, torch.tanh, torch.sigmoid, torch.relu, torch.erf, torch.atan)


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.RNNCell(4, 4)

    def forward(self, sequence):
        state = None
        for step in sequence:
            state = self.cell(step, state)
        return state.sum()


class RandomModule(nn.Module):
    """Nested modules, some repeated, with skip connections and loops between them."""

    def __init__(self, rng, depth):
        super().__init__()
        self.parts, self.ops = nn.ModuleList(), []
        for _ in range(rng.randint(1, 3)):
            part = RandomModule(rng, depth - 1) if depth > 1 else nn.Linear(4, 4)
            ops = rng.choices(OPS, k=rng.randint(0, 3)) * rng.choice((1, 1, 6))
            for _ in range(rng.choice((1, 1, 3))):
                self.parts.append(copy.deepcopy(part))
                self.ops.append(ops)

    def forward(self, x):
        skip = x
        for part, ops in zip(self.parts, self.ops, strict=True):
            x = part(x)
            for op in ops:
                x = op(x)
        return x * skip


def irregular(ops):
    """The report of a chain of random ops, which offers folding nothing to go by."""
    x = torch.ones(2, requires_grad=True)
    for op in random.Random(0).choices(OPS, k=ops):
        x = op(x)
    return inspector.inspect(x)
