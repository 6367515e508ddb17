import pytest

from tests.support.browser import expect, offline_page
from tests.support.jupyter import jupyterlab

pytestmark = pytest.mark.browser

SETUP = "import gc, ipywidgets, inspector\nfrom inspector import examples"
EXPLORE = "explorer = inspector.explore(*examples.gpt(4, 64))\nexplorer"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def page(lab, browser):
    # An emulated colour scheme would hide the one that a frame takes from its page.
    with offline_page(browser, 1300, 2000, color_scheme="null") as page:
        lab.run(page, "live.ipynb", SETUP, EXPLORE, "explorer.report")
        page.locator(".viewer").wait_for()
        yield page


def test_a_click_shows_a_saved_tensor_and_reaches_python(lab, page):
    page.locator(".folded", has_text="×4").click()
    page.locator('.folded[data-group="blocks.0.mlp"]').click()
    assert lab.evaluate(page, "explorer.selection") == "'blocks.0.mlp'"
    page.locator(".node > .head", has_text="Gelu").click()
    expect(page.locator(".detail .slot")).to_contain_text("self4×64×512 f32512.0 KiB")
    assert lab.evaluate(page, "explorer.selection.name") == "'GeluBackward0'"
    page.locator(".node.selected .tensor").click()
    assert lab.evaluate(page, "explorer.selection.nbytes") == str(4 * 64 * 512 * 4)
    page.get_by_role("tab", name="Source").click()
    page.locator(".source [role=option]", has_text="log_softmax").click()
    assert lab.evaluate(page, "explorer.selection.function") == "'forward'"


def test_python_can_select(lab, page):
    lab.evaluate(page, "setattr(explorer, 'selection', explorer.report.nodes[-1])")
    expect(page.locator(".detail h2")).to_have_text("NegBackward0")


def test_keys_do_not_reach_jupyter(page):
    page.get_by_role("tab", name="Graph").click()
    cells = page.locator(".jp-Cell").count()
    page.locator(".viewport").press_sequentially("ddbn")
    expect(page.locator(".detail h2")).to_have_text("LogSoftmaxBackward0")
    assert page.locator(".jp-Cell").count() == cells


def test_the_controls_filter_and_show_the_change(page):
    page.get_by_placeholder("Filter", exact=True).fill("gelu")
    expect(page.locator(".detail h2")).to_have_text("4 matches")
    page.get_by_placeholder("Filter", exact=True).fill("")
    page.locator(".widget-dropdown select").last.select_option("eval")
    page.get_by_role("tab", name="Changes").click()
    expect(page.locator(".changes")).to_contain_text("training changed from True to False")


def test_the_widget_and_the_frame_follow_the_theme(lab, page):
    viewers = page.locator(".viewer"), page.frame_locator("iframe:visible").locator(".viewer")
    for theme, colour in (("Dark", "rgb(22, 24, 28)"), ("Light", "rgb(255, 255, 255)")):
        lab.command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        for viewer in viewers:
            expect(viewer).to_have_css("background-color", colour)


def test_running_the_cell_again_keeps_no_old_widget_or_model(lab, page):
    census = """(gc.collect(), len(ipywidgets.widgets.widget._instances),
        sum(type(it) is examples.GPT for it in gc.get_objects()))[1:]"""
    before = lab.evaluate(page, census)
    page.locator(".jp-InputArea").nth(1).click()
    for _ in range(3):
        lab.command(page, "notebook:run-cell")
    page.locator(".viewer").wait_for()
    assert lab.evaluate(page, census) == before


def test_a_reopened_notebook_stays_interactive_without_its_kernel(lab, page, browser):
    lab.command(page, "docmanager:save")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    with offline_page(browser, 1300, 2000) as again:
        lab.open(again, "live.ipynb")
        expect(again.locator("iframe:visible")).to_have_count(2)
        for index in range(2):
            frame = again.frame_locator("iframe").nth(index)
            frame.locator(".node > .head", has_text="Gather").click()
            expect(frame.locator(".detail h2")).to_have_text("GatherBackward0")
        expect(again.locator("table:visible")).to_have_count(0)


def test_an_untrusted_notebook_shows_a_table_and_a_picture(lab, page, browser):
    lab.command(page, "docmanager:save")
    saved = (lab.folder / "live.ipynb").read_text(encoding="utf-8")
    (lab.folder / "foreign.ipynb").write_text(saved.replace("import gc", "import os"), "utf-8")
    with offline_page(browser, 1300, 2000) as foreign:
        lab.open(foreign, "foreign.ipynb")
        expect(foreign.get_by_role("cell", name="LogSoftmaxBackward0.result").first).to_be_visible()
        assert foreign.get_by_alt_text("Flame graph").first.evaluate("image => image.naturalWidth")
        expect(foreign.locator("iframe")).to_have_count(0)
