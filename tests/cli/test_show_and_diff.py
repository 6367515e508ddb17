import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn

import inspector


@pytest.fixture(autouse=True)
def reports(empty_folder):
    x = torch.randn(1024, requires_grad=True)
    layers = OrderedDict(act=nn.Tanh())
    inspector.inspect(nn.Sequential(layers), x).save("base.json")
    layers["模型"] = nn.Dropout()
    inspector.inspect(nn.Sequential(layers), x).save("new.json")


def test_show_prints(command):
    result = command("show", "base.json")
    assert result.exit_code == 0
    assert result.stdout.startswith("Sequential: 4.0 KiB kept for backward")


def test_show_full_prints_code_whole(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    code = inspector.load("new.json").suggestions[0].code.strip()
    assert code in command("show", "new.json", "--full").stdout
    assert code not in command("show", "new.json").stdout


def test_show_converts(command):
    result = command("show", "base.json", "-o", "a.md", "--output", "out/a.csv")
    assert (result.exit_code, result.stdout) == (0, "")
    assert Path("a.md").read_text() == inspector.load("base.json").to_markdown()
    assert Path("out/a.csv").read_text().startswith("node_id,")


@pytest.mark.parametrize(
    ("limit", "status"), [("2%", 1), ("4 kB", 1), ("0", 1), ("100%", 0), ("4kib", 0), ("1.5 GB", 0)]
)
def test_the_gate(command, limit, status):
    result = command("diff", "base.json", "new.json", "--fail-above", limit, "-o", "diff.md")
    assert result.exit_code == status
    assert "+4.0 KiB" in result.stdout and "+4.0 KiB" in Path("diff.md").read_text("utf-8")
    assert ("is dropout in 模型" if status else "Passed") in result.stderr


def test_growth_alone_and_shrinking_pass(command):
    assert command("diff", "base.json", "new.json").exit_code == 0
    assert command("diff", "new.json", "base.json", "--fail-above", "0%").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show missing.json", "Cannot read 'missing.json'"),
        ("show .", "Cannot read '.'"),
        ("show cut.json", "'cut.json' is cut short"),
        ("show base.json -o a.md -o a.xlsx", "which format"),
        ("diff base.json cut.json --fail-above 2%", "'cut.json' is cut short"),
        ("diff base.json new.json --fail-above 64M -o a.md", "64MB for powers of 1000"),
        ("diff base.json new.json --fail-above 2", "2% for a share"),
        ("diff base.json new.json -o a.png", ".html, .md"),
        ("audit no_such_op", "no_such_op"),
    ],
)
def test_bad_input_is_one_sentence_and_status_2(command, arguments, message):
    Path("cut.json").write_bytes(Path("new.json").read_bytes()[:-9])
    result = command(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
    assert message in result.stderr
    assert not Path("a.md").exists()


def python(*arguments, **environment):
    root = str(Path(inspector.__file__).parents[1])
    return subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": root, **environment},
        capture_output=True,
        check=True,
        encoding="utf-8",
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "run --help",
        "audit --help",
        "show base.json -o a.html -o a.md -o a.csv -o a.dot -o a.json",
        "diff base.json new.json --fail-above 1GB -o a.html",
    ],
)
def test_torch_is_not_imported(arguments):
    log = python("-X", "importtime", "-m", "inspector", *arguments.split()).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported and "torch" not in imported


def test_a_terminal_without_unicode_gets_escapes():
    output = python(
        "-m", "inspector", "show", "new.json", PYTHONIOENCODING="ascii:surrogateescape"
    ).stdout
    assert r"\u6a21\u578b" in output
