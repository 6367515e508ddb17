import os
import subprocess
import sys
from pathlib import Path

import pytest

import inspector

TRAIN = """
import os, sys, torch
print("arguments", sys.argv[1:])
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh())
os.makedirs("elsewhere", exist_ok=True)
os.chdir("elsewhere")
for step in (1, 2, 3):
    batch = 4 * step * (1 + int(os.environ.get("RANK", 0)))
    loss = model(torch.randn(batch, 16)).sum()
    if "--crash" in sys.argv:
        raise MemoryError("out of memory")
    loss.backward()
    print("finished step", step)
"""
ROW = 64 * 4


@pytest.fixture(autouse=True)
def script(empty_folder):
    Path("train.py").write_text(TRAIN)


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]])
def test_a_script_is_stopped_at_its_first_backward(command, tmp_path, target):
    result = command("run", "-o", "step.json", *target, "--step", "9", "-o", "--help")
    assert result.exit_code == 0
    assert "arguments ['--step', '9', '-o', '--help']" in result.stdout
    assert "1.0 KiB kept for backward" in result.stdout
    assert "finished step" not in result.stdout
    assert inspector.load(tmp_path / "step.json").activation_bytes == 4 * ROW


def test_a_later_step(command):
    result = command("run", "--step", "3", "train.py")
    assert "finished step 2" in result.stdout and "finished step 3" not in result.stdout
    assert "3.0 KiB kept for backward" in result.stdout


def test_a_crash_gives_the_traceback_and_the_graph_so_far(command, tmp_path):
    result = command("run", "-o", "step.json", "train.py", "--crash")
    assert result.exit_code == 3
    assert "MemoryError: out of memory" in result.stderr
    assert "runpy" not in result.stderr and "capture_script" not in result.stderr
    assert "Partial" in result.stdout
    assert inspector.load(tmp_path / "step.json").partial


def test_a_script_that_exits_with_an_error_gets_no_traceback(command):
    Path("quits.py").write_text("import sys; sys.exit('no data set')")
    result = command("run", "quits.py")
    assert result.exit_code == 3
    assert "no data set" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.py", "missing.py"),
        ("-m missing", "missing"),
        ("--step 4 train.py", "3 backward passes"),
        ("--step 0 train.py", "--step"),
    ],
)
def test_bad_input(command, arguments, message):
    result = command("run", *arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr and "Traceback" not in result.stderr


def test_a_bad_output_name_is_refused_before_the_script_runs(command):
    result = command("run", "-o", "step.txt", "train.py")
    assert (result.exit_code, result.stdout) == (2, "")


STUBBORN = """
import atexit, sys, torch
sys.stdout = open("train.log", "w")
atexit.register(open, "weights.pt", "w")
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh())
for batch in torch.utils.data.DataLoader(torch.randn(8, 16), 4, num_workers=1):
    try:
        model(batch).sum().backward()
    except:
        pass
    finally:
        torch.save(model, "weights.pt")
"""


def test_a_stopped_script_can_neither_save_nor_hide_the_report():
    Path("train.py").write_text(STUBBORN)
    Path("weights.pt").write_text("trained")
    arguments = [sys.executable, "-m", "inspector", "run", "train.py"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=180, check=True)
    assert "1.0 KiB kept for backward" in done.stdout and "Error" not in done.stderr
    assert Path("weights.pt").read_text() == "trained"


def test_a_report_that_cannot_be_saved_is_still_printed(command):
    result = command("run", "-o", "train.py/step.json", "train.py")
    assert result.exit_code == 2 and "Cannot write" in result.stderr
    assert "1.0 KiB kept for backward" in result.stdout


def test_each_rank_saves_its_own_file(tmp_path):
    launcher = (
        "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --local-addr 127.0.0.1"
    )
    subprocess.run(
        [
            sys.executable,
            *launcher.split(),
            "--rdzv-endpoint=127.0.0.1:0",
            "-m",
            "inspector",
            "run",
            "-o",
            "step.json",
            "train.py",
        ],
        env={**os.environ, "PYTHONPATH": str(Path(inspector.__file__).parents[1])},
        check=True,
        capture_output=True,
        timeout=180,
    )
    saved = {path.name: inspector.load(path).activation_bytes for path in tmp_path.glob("*.json")}
    assert saved == {"step.rank0.json": 4 * ROW, "step.rank1.json": 8 * ROW}
