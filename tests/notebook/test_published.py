"""Pages made from a notebook that ran headless."""

import subprocess
import sys

import pytest

from tests.support.browser import expect, offline_page
from tests.support.jupyter import isolated_environment, write_notebook

pytestmark = pytest.mark.browser

CELLS = (
    "import inspector\nfrom inspector import examples\nmodel, tokens = examples.gpt(2, 16)",
    "inspector.explore(model, tokens).vary(lambda size: tokens[:size])",
    "inspector.inspect(model, tokens).show(pane='tensors', node='Gather', height=480)",
)
BUILDS = {
    "nbconvert": ("--execute", "--to", "html", "index.ipynb", "--output-dir", "site"),
    "sphinx": (
        *("-C", "-D", "extensions=myst_nb", "-D", "nb_execution_timeout=120"),
        *("-D", "include_patterns=index.ipynb", ".", "site"),
    ),
}


@pytest.mark.parametrize("tool", BUILDS)
def test_the_page_is_interactive_with_no_kernel_and_no_network(tool, browser, tmp_path):
    write_notebook(tmp_path / "index.ipynb", *CELLS)
    command = [sys.executable, "-m", tool, *BUILDS[tool]]
    subprocess.run(command, cwd=tmp_path, env=isolated_environment(tmp_path), check=True)
    site = tmp_path / "site" / "index.html"
    assert "widget-state+json" not in site.read_text(encoding="utf-8")

    with offline_page(browser, height=1800, host_may_fetch=tool == "nbconvert") as page:
        page.goto(site.as_uri())
        explored, chosen = (page.frame_locator("iframe").nth(index) for index in range(2))
        explored.locator(".folded", has_text="×4").click()
        expect(explored.locator(".rest")).to_contain_text("3 more")
        expect(chosen.get_by_role("tab", selected=True)).to_have_text("Tensors")
        expect(chosen.locator(".detail h2")).to_have_text("GatherBackward0")
        assert page.locator("iframe").nth(1).bounding_box()["height"] == 480
        expect(page.locator("table:visible")).to_have_count(0)
