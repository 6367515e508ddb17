"""Retake jupyterlab.png, `explore` on GPT-2 in real JupyterLab: python -m docs.images.retake"""

import tempfile
from pathlib import Path

from tests.support.browser import chromium, offline_page
from tests.support.jupyter import jupyterlab

SETUP = """import inspector, transformers
from benchmarks.workloads import gpt2

transformers.logging.set_verbosity_error()
model, batch = gpt2()"""


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(Path(folder)) as lab,
        chromium() as browser,
        offline_page(browser, 1280, 885, device_scale_factor=1.5) as page,
    ):
        lab.run(page, "gpt2.ipynb", SETUP, "inspector.explore(model, **batch)")
        lab.command(page, "application:toggle-left-area")
        page.locator(".flame").get_by_text("act", exact=True).click()
        page.get_by_role("button", name="Overview").click()
        page.locator(".jp-CodeCell").nth(1).evaluate("cell => cell.scrollIntoView()")
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(__file__).with_name("jupyterlab.png"))


if __name__ == "__main__":
    main()
