import re

import msgspec
import pytest
import torch
from torch import nn

import inspector
from inspector import Report, examples
from inspector.graph.findings import Findings, Problem, Suggestion
from inspector.graph.model import Source
from inspector.graph.sizes import format_bytes
from inspector.render.html import View, cell
from tests.support.browser import expect
from tests.support.graphs import Loop

pytestmark = pytest.mark.browser


def rows(page):
    return page.locator(".pane:visible [role=option]")


def test_the_first_screen_gives_problems_then_the_top_suggestion(visit):
    def broken(x):
        hidden = x.exp()
        picked = (hidden * 2).gather(1, torch.zeros(512, 1, dtype=torch.long))
        hidden.add_(1)
        return picked.sum()

    report = inspector.inspect(broken, torch.randn(512, 512, requires_grad=True))
    page = visit(report, width=700)
    expect(page.locator(".total")).to_have_text("2.0 MiB kept for backward")
    expect(page.locator(".detail .card").first).to_contain_text("hidden.add_(1)")
    expect(page.locator(".detail .suggestion h4")).to_have_text(report.suggestions[0].title)
    assert page.evaluate("document.documentElement.scrollWidth") == 700


def test_code_is_copied_from_a_sandboxed_frame(visit, gpt):
    page = visit(f"<textarea></textarea>{gpt._repr_html_()}")
    page.frame_locator("iframe").get_by_role("button", name="Copy code").click()
    page.locator("textarea").press("ControlOrMeta+v")
    expect(page.locator("textarea")).to_have_value(gpt.suggestions[0].code)


def test_the_detail_tells_a_view_from_its_storage(visit):
    x = torch.ones(1024, requires_grad=True)
    page = visit(inspector.inspect(lambda: x.exp()[:4].sin()), node="Sin")
    slot = page.locator(".detail .slot")
    for text in ("4 f3216 B", "4.0 KiB activation on cpu", "Made byexp", "Also held byExp"):
        expect(slot).to_contain_text(text)
    expect(page.locator(".formula")).to_contain_text("cos")


def test_tensors_sort_filter_and_group(visit, gpt):
    page = visit(gpt, pane="tensors")
    expect(rows(page).first).to_contain_text("2.0 MiBLogSoftmax.result")
    expect(page.locator(".tensors .status")).to_contain_text(format_bytes(gpt.activation_bytes))
    page.get_by_role("button", name="Size").click()
    expect(rows(page).first).to_contain_text("8 BDiv.other")
    for query in ("gelu", "mlp.1", "(4, 64, 512)", "4x64x512"):
        page.get_by_label("Search").fill(query)
        expect(page.locator(".tensors .status")).to_have_text("4 storages, 2.0 MiB")
    page.get_by_label("Search").fill("")
    page.get_by_label("Group by").select_option("dtype")
    expect(rows(page)).to_contain_text(["float32", "bool", "int64", "float64"])
    rows(page).last.click()
    rows(page).last.click()
    page.get_by_role("tab", name="Graph").click()
    expect(page.locator(".node.selected")).to_contain_text("Div")
    expect(page.locator(".node.selected")).to_be_in_viewport()


def test_only_visible_rows_are_drawn(visit):
    page = visit(inspector.inspect(Loop(), torch.randn(2000, 1, 4)), pane="tensors")
    expect(page.locator(".tensors .status")).to_contain_text("2,001 storages")
    page.locator(".rows").press("End")
    expect(page.locator(".cursor")).to_be_in_viewport()
    assert rows(page).count() < 50


def test_sizes_read_as_they_do_in_python(visit):
    sizes = (1023, 1024, 1280, 1792, 1024**2 - 52, 1024**2 - 51, 5 * 1024**3, 3 * 1024**4)
    x = torch.ones(1, requires_grad=True)
    graph = inspector.inspect(lambda: sum(x.exp() for _ in sizes)).graph
    replace, left = msgspec.structs.replace, list(sizes)
    storages = [
        replace(it, nbytes=left.pop()) if it.holders and it.kind == "activation" else it
        for it in graph.storages
    ]
    nodes = [
        replace(
            node, saved=tuple(replace(it, storage=storages[it.storage.id]) for it in node.saved)
        )
        for node in graph.nodes
    ]
    report = Report(replace(graph, nodes=tuple(nodes), storages=tuple(storages)))
    meters = visit(report, pane="tensors").locator(".meter")
    expect(meters).to_have_text([format_bytes(size) for size in reversed(sizes)])


def test_search_steps_through_matches_in_the_graph(visit, gpt):
    page = visit(gpt)
    page.locator(".viewport").press("/")
    page.keyboard.type("blocks.2 gelu")
    expect(page.locator(".detail h2")).to_have_text("1 match")
    page.keyboard.press("Enter")
    expect(page.locator(".node.selected.match")).to_contain_text("Gelu")


def test_source_lines_show_what_each_keeps(visit):
    def two_lines(x):
        x = x.exp()
        return x.repeat(3).sin()

    page = visit(inspector.inspect(two_lines, torch.ones(256, requires_grad=True)), pane="source")
    expect(rows(page)).to_have_text(
        [re.compile(r"^3.0 KiB.*sin\(\)$"), re.compile("^1.0 KiB.*exp")]
    )
    rows(page).last.click()
    expect(page.locator(".detail")).to_contain_text("25% of the total")


def test_the_timeline_leads_to_nodes(visit):
    report = inspector.profile(*examples.cnn(2))
    page = visit(report, pane="timeline")
    expect(page.locator(".peak")).to_have_text(f"peak {format_bytes(report.peak_bytes)}")
    page.locator(".peak circle").click()
    fullest = max(report.graph.timeline, key=lambda moment: moment.nbytes)
    expect(page.locator(".detail h2")).to_have_text(report.nodes[fullest.node].name)


def test_a_diff_opens_on_its_changes(visit):
    model = nn.Sequential(nn.Linear(256, 256), nn.Tanh())
    before, after = (inspector.inspect(model, torch.ones(size, 256)) for size in (1, 4))
    page = visit(inspector.diff(before, after))
    expect(rows(page)).to_have_text([re.compile(r"^\+3.0 KiB.*1×256 f32 → 4×256 f32")])
    rows(page).click()
    page.get_by_role("tab", name="Graph").click()
    expect(page.locator(".node.selected")).to_contain_text("Tanh")


def test_doubts_about_the_total_are_on_the_first_screen(visit):
    loss = (torch.ones(4, requires_grad=True) * torch.ones(4)).sum()
    expect(visit(inspector.inspect(loss)).locator(".caveat")).to_contain_text("may be inputs")
    loss.backward()
    expect(visit(inspector.inspect(loss)).locator(".caveat")).to_contain_text("already freed")


def test_names_stay_text(visit):
    odd = '</script></iframe><b id="markup">\'é模&amp;'
    model = nn.Sequential()
    model.add_module(odd, nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Tanh()))
    model.append(nn.Tanh())
    graph = msgspec.structs.replace(inspector.inspect(model, torch.ones(4)).graph, title=odd)
    source = Source(odd, 1, odd, odd)
    suggestion = Suggestion(odd, odd, odd, 1, "identical", odd, (0,), source)
    report = Report(graph, Findings((suggestion,), (Problem(odd, odd, (source,), ()),), 1, {}))

    page = visit(report._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".title")).to_have_text(odd)
    expect(frame.locator(".flame")).to_contain_text(odd)
    for tab in frame.get_by_role("tab").all():
        tab.click()
    expect(frame.locator(".suggestions pre")).to_have_text(odd)
    assert frame.locator("#markup").count() == page.locator("#markup").count() == 0
    assert page.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_two_viewers_do_not_interfere(visit, gpt):
    page = visit(gpt._repr_html_() * 2, height=1500)
    first, second = (page.frame_locator("iframe").nth(index) for index in range(2))
    first.locator(".node > .head", has_text="Gather").click()
    second.get_by_role("tab", name="Tensors").click()
    expect(first.locator(".detail h2")).to_have_text("GatherBackward0")
    expect(first.locator(".viewport")).to_be_visible()
    expect(second.locator(".detail h2")).to_have_count(0)


@pytest.mark.parametrize("pane", ["graph", "tensors"])
def test_the_wheel_scrolls_the_page_past_a_viewer(visit, gpt, pane):
    markup = cell(gpt.graph, gpt.findings, View(pane=pane))
    page = visit(f'{markup}<div style="height: 3000px"></div>')
    page.frame_locator("iframe").locator(".pane").hover()
    page.mouse.wheel(0, 200)
    page.wait_for_function("scrollY > 100")
