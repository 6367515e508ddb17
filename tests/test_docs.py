import re
import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def by_name(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@by_name([page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))])
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(EXAMPLE.findall(path.read_text("utf-8"))), "utf-8")
    runpy.run_path(str(script), run_name="__main__")


@by_name(PAGES)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", EXAMPLE.sub("", path.read_text("utf-8")))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@by_name(sorted(ROOT.glob("notebooks/*.ipynb")))
def test_notebooks_are_clean_and_run(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)


def test_the_demo_prints_a_report_and_writes_its_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "notebooks" / "demo.py"))
    assert "kept for backward" in capsys.readouterr().out
    assert (tmp_path / "demo.html").read_text("utf-8").lower().startswith("<!doctype html>")
