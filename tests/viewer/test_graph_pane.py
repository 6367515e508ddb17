import itertools
import random

import pytest
import torch

import inspector
from tests.support.browser import expect
from tests.support.graphs import Loop, RandomModule, irregular

pytestmark = pytest.mark.browser


def diamond(x):
    hidden = x.exp()
    return (hidden.sin() + hidden.view(-1).cos()).sum()


@pytest.fixture(scope="module")
def small():
    return inspector.inspect(diamond, torch.ones(256, requires_grad=True))


def title(page):
    return page.locator(".detail h2")


def camera(page):
    return page.locator(".canvas").evaluate("canvas => canvas.style.transform")


def test_a_small_graph_opens_with_its_saved_tensors(visit, small):
    page = visit(small)
    expect(page.locator(".box.node")).to_have_count(len(small.nodes))
    expect(page.locator(".tensor.charged")).to_have_text(["result256 f321.0 KiB"])
    expect(page.locator(".graph .status")).to_have_text("7 nodes")


def test_a_storage_lights_all_its_holders(visit, small):
    page = visit(small)
    page.locator(".tensor.charged").click()
    expect(page.locator(".lit > .head .name")).to_have_text(["Exp", "Sin", "Cos"])
    expect(page.locator(".tensor.selected")).to_have_count(3)


def test_edges_pass_through_hidden_views(visit, small):
    page = visit(small)
    expect(page.locator(".canvas path")).to_have_count(7)
    page.get_by_label("Views").uncheck()
    expect(page.locator(".canvas path")).to_have_count(6)
    expect(page.locator(".graph .status")).to_have_text("7 nodes: 6 drawn, 1 hidden")


def test_the_keyboard_walks_edges(visit, small):
    page = visit(small, node="Exp")
    page.locator(".viewport").focus()
    steps = {"ArrowDown": "Sin", "ArrowRight": "View", "ArrowUp": "Exp"}
    for key, name in steps.items():
        page.keyboard.press(key)
        expect(title(page)).to_have_text(f"{name}Backward0")


def test_the_keyboard_goes_to_the_next_largest_holder(visit, gpt):
    page = visit(gpt)
    page.locator(".viewport").press("n")
    expect(title(page)).to_have_text("LogSoftmaxBackward0")
    page.keyboard.press("n")
    expect(page.locator(".node.selected")).to_be_in_viewport()
    page.keyboard.press("p")
    expect(title(page)).to_have_text("LogSoftmaxBackward0")


def test_modules_open_and_fold_in_place(visit, gpt):
    page = visit(gpt)
    page.locator(".folded", has_text="×4").click()
    expect(page.locator(".rest")).to_contain_text("3 more")
    page.locator('.folded[data-group="blocks.0.mlp"]').click()
    page.locator(".node > .head", has_text="Gelu").click()
    expect(page.locator(".detail .slot")).to_contain_text("4×64×512 f32512.0 KiB")
    page.keyboard.press("Enter")
    expect(page.locator(".node", has_text="Gelu")).to_have_count(0)
    page.locator(".rest").click()
    expect(page.locator(".rest .name")).to_have_text(["1 earlier", "2 more"])


def test_pan_zoom_and_fit(visit, gpt):
    page = visit(gpt)
    page.get_by_role("button", name="Fit").click()
    fitted = camera(page)
    page.mouse.move(20, 400)
    page.mouse.down()
    page.mouse.move(80, 420)
    page.mouse.up()
    panned = camera(page)
    page.get_by_label("Zoom in").click()
    assert len({fitted, panned, camera(page)}) == 3
    page.locator(".viewport").press("f")
    assert camera(page) == fitted


def test_any_step_of_a_loop_can_be_reached(visit):
    report = inspector.inspect(Loop(), torch.randn(2000, 1, 4))
    steps = [node.id for node in report.nodes if node.name == "TanhBackward0"]
    page = visit(report, node=steps[1499])
    expect(page.locator(".rest .name")).to_have_text(["1,499 earlier", "500 more"])


def test_the_boxes_stay_few_however_many_groups_are_opened(visit):
    page = visit(irregular(900))
    for _ in range(6):
        page.locator(".folded > .head", has_text="nodes ").last.dispatch_event("click")
        assert page.locator(".box").count() <= 300
    expect(page.locator(".graph .status")).to_contain_text("folded")


@pytest.mark.parametrize("seed", range(3))
def test_boxes_never_overlap(visit, seed):
    model = RandomModule(random.Random(seed), depth=3)
    page = visit(inspector.inspect(model, torch.randn(2, 4)))
    page.get_by_label("Parameters").check()
    for _ in range(4):
        page.locator(".folded > .head").evaluate_all("heads => heads[0]?.click()")
    cards = page.locator(".node, .folded, .rest, .open > .head")
    rectangles = cards.evaluate_all("all => all.map(it => it.getBoundingClientRect().toJSON())")
    assert len(rectangles) > 5
    for a, b in itertools.combinations(rectangles, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert across < 0.5 or down < 0.5
