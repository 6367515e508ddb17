import os
import shutil

import pytest
import torch

PROGRAMS = {"browser": ("chromium", "chromium-browser", "google-chrome"), "dot": ("dot",)}

# The workers of a parallel run would otherwise fight over the cores.
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    for marker, names in PROGRAMS.items():
        if item.get_closest_marker(marker) and not any(map(shutil.which, names)):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"needs {names[0]} on PATH")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
