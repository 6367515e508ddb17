import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext inspector\nimport torch\nx = torch.ones(256, requires_grad=True)")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def run(shell, cell):
    with capture_output() as captured:
        result = shell.run_cell(cell)
    return result.error_in_exec, [output.data["text/html"] for output in captured.outputs]


def test_a_cell_is_recorded_with_its_own_lines(shell):
    cell = "%%inspect report --height 300\n\ny = x.exp()\ny.sum().backward()"
    error, (markup,) = run(shell, cell)
    report = shell.user_ns["report"]
    assert error is None
    assert 'height="300"' in markup
    assert report.activation_bytes == 1024
    assert (report.nodes[1].source.line, report.nodes[1].source.text) == (3, "y = x.exp()")
    assert shell.user_ns["x"].grad is not None


def test_a_line_has_the_number_of_its_cell(shell):
    with capture_output():
        result = shell.run_cell("%%inspect report\nx.exp()", store_history=True)
    assert f"input-{result.execution_count}-" in shell.user_ns["report"].nodes[1].source.file


def test_a_bare_expression_is_enough(shell):
    run(shell, "%%inspect report\nx.exp().exp()")
    assert shell.user_ns["report"].activation_bytes == 2048


def test_an_error_passes_through_after_the_partial_report(shell):
    error, (markup,) = run(shell, "%%inspect\ny = x.exp()\nraise MemoryError")
    assert isinstance(error, MemoryError)
    assert "Partial" in markup


def test_a_bad_option_costs_no_run(shell):
    error, _ = run(shell, "%%inspect --height 3\nran = x.exp()")
    assert "height" in str(error)
    assert "ran" not in shell.user_ns
