import os
import stat
import sys
from pathlib import Path

import pytest
import torch

import inspector
from inspector import InspectorError

TEXT_FORMATS = ("html", "json", "csv", "md", "dot")


@pytest.mark.dot
@pytest.mark.parametrize(
    ("suffix", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_images(report, tmp_path, suffix, start):
    assert report.save(tmp_path / f"step.{suffix}").read_bytes().startswith(start)


def test_only_images_need_dot(report, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InspectorError, match="apt install graphviz"):
        report.save(tmp_path / "step.svg")
    for suffix in TEXT_FORMATS:
        report.save(tmp_path / f"step.{suffix}")
    assert {path.suffix[1:] for path in tmp_path.iterdir()} == set(TEXT_FORMATS)


def test_paths_as_people_write_them(report, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert report.save("~/new földer/模型.v2.JSON") == tmp_path / "new földer" / "模型.v2.JSON"
    assert inspector.load("~/new földer/模型.v2.JSON").nodes == report.nodes


@pytest.mark.parametrize("name", ["step", "step.xlsx", "step.json.bak", ""])
def test_an_unknown_suffix_lists_the_known(report, tmp_path, name):
    with pytest.raises(InspectorError, match=r"\.html, \.json, \.csv"):
        report.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_bad_paths_get_a_sentence(report, tmp_path):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InspectorError, match="folder"):
        report.save(tmp_path / "folder.json")
    with pytest.raises(InspectorError, match="Cannot write"):
        report.save(tmp_path / "file" / "step.json")
    with pytest.raises(InspectorError, match=r"Cannot read.*No such file"):
        inspector.load(tmp_path / "missing.json")
    with pytest.raises(TypeError, match="Expected a path"):
        inspector.load(3)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_leaves_the_old_file_whole(report, tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    path = tmp_path / "step.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((InspectorError, KeyboardInterrupt)):
        report.save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_permissions_and_links_are_kept(report, tmp_path):
    real, link, ordinary = tmp_path / "real.md", tmp_path / "link.md", tmp_path / "ordinary"
    real.touch(0o600)
    link.symlink_to(real)
    report.save(link)
    assert link.is_symlink()
    assert real.read_text().startswith("### GPT")
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    ordinary.touch()
    assert report.save(tmp_path / "new.md").stat().st_mode == ordinary.stat().st_mode


@pytest.mark.parametrize("suffix", TEXT_FORMATS)
def test_no_values_and_no_absolute_paths(tmp_path, suffix):
    layer = torch.nn.Linear(4, 4)
    secret = torch.full((2, 4), float("987654"))
    report = inspector.inspect(lambda x: layer(x).exp().sum(), secret)
    text = report.save(tmp_path / f"step.{suffix}").read_text()
    for private in ("987654", str(Path(__file__).parent), sys.prefix + os.sep, str(tmp_path)):
        assert private not in text
