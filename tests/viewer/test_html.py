import subprocess
import sys

import pytest

from inspector import InspectorError
from inspector.render.html import View, cell, page


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"pane": "tensor"}, "choose graph, tensors"),
        ({"pane": "timeline"}, "inspector.profile"),
        ({"pane": "changes"}, "inspector.diff"),
        ({"height": "480px"}, "whole number of pixels"),
        ({"height": 10}, "at least"),
        ({"node": 1.5}, "its id"),
        ({"node": -1}, "ids run from 0"),
        ({"node": "Nowhere"}, "report.nodes"),
    ],
)
def test_a_bad_option_names_its_cure(gpt, options, cure):
    with pytest.raises(InspectorError, match=cure):
        page(gpt.graph, gpt.findings, View(**options))


@pytest.mark.parametrize(
    ("wanted", "name", "module"),
    [
        ("GatherBackward0", "GatherBackward0", ""),
        ("gelu", "GeluBackward0", "blocks.0.mlp.1"),
        ("blocks.2.norm1", "NativeLayerNormBackward0", "blocks.2.norm1"),
    ],
)
def test_a_node_is_found_by_name_or_module(gpt, wanted, name, module):
    node = gpt.nodes[View(node=wanted).selected_node(gpt.graph)]
    assert (node.name, node.module) == (name, module)


def test_a_cell_is_a_sandboxed_frame_then_a_summary(gpt):
    markup = cell(gpt.graph, gpt.findings, View(height=480))
    frame, summary = markup.split("</iframe>")
    assert 'sandbox="allow-scripts"' in frame
    assert 'height="480"' in frame
    assert "LogSoftmaxBackward0.result" in summary
    assert 'src="data:image/svg+xml;base64,' in summary


def test_html_needs_no_torch():
    script = "import sys, inspector.render.html; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
