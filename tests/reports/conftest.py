import pytest
import torch

import inspector
from inspector import examples


@pytest.fixture(scope="session")
def report():
    """A profiled GPT of three blocks."""
    return inspector.profile(examples.GPT(256, 32, 3, 2), torch.randint(256, (4, 65)))
