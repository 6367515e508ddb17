import pytest
from torch import nn

from tests.rewrite.support import N, leaf


@pytest.fixture
def x():
    return leaf(N, N)


@pytest.fixture
def mlp():
    layers = nn.Linear(N, N), nn.LayerNorm(N), nn.GELU(), nn.Dropout(0.2), nn.Linear(N, N)
    return nn.Sequential(*layers, nn.ReLU())
