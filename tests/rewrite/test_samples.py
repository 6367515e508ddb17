import json
import subprocess
import sys
from pathlib import Path


def test_torchs_samples_of_ops_and_modules_give_the_same_bits():
    # A process of its own, since importing torch's samples freezes the backend flags.
    command = [sys.executable, "-m", "tests.rewrite.samples", "--quick"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    result = json.loads(output.splitlines()[-1])
    assert result["different"] == []
    assert result["compared"] > 1000
