"""`%%inspect`, which records a cell and shows its report."""

import ast
import shlex
from contextlib import suppress
from typing import Any

from IPython.core.magic_arguments import MagicArgumentParser

import inspector
from inspector.errors import InspectorError
from inspector.render.html import PANES, View

_parser = MagicArgumentParser("%%inspect")
_parser.add_argument("name", nargs="?")
_parser.add_argument("--pane", choices=PANES)
_parser.add_argument("--node", type=lambda text: int(text) if text.isdecimal() else text)
_parser.add_argument("--height", type=int, default=View.height)


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext inspector` calls."""

    def inspect(line: str, cell: str) -> None:
        """%%inspect [name] [--pane PANE] [--node NODE] [--height PIXELS]

        Run the cell, and show what its graph keeps for backward. Backward may run in the cell.
        With a name, the report is kept in that variable.
        """
        _record_cell(shell, cell, **vars(_parser.parse_args(shlex.split(line))))

    shell.register_magic_function(inspect, "cell")


def _record_cell(shell: Any, cell: str, name: str | None, **options: Any) -> None:
    View(**options)  # A bad option should not cost a run.
    statements, last = _compile(shell, cell)
    scope = shell.user_global_ns, shell.user_ns
    recording = inspector.record()

    def show() -> None:
        if name:
            shell.user_ns[name] = recording.report
        recording.report.show(**options)

    try:
        with recording:
            exec(statements, *scope)
            _alive = eval(last, *scope)  # The graph may have no other owner.
    except BaseException:
        with suppress(InspectorError):
            show()
        raise
    show()


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """The cell's statements, and apart from them its last line if that is an expression."""
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    # Lines keep the numbers that they have on screen, where the magic is the first.
    code = "\n" * (1 + blank_lines) + shell.transform_cell(cell)
    number = len(shell.history_manager.input_hist_raw) - 1  # `execution_count` may have moved on.
    file = shell.compile.cache(code, number, raw_code=code)
    module = shell.transform_ast(ast.parse(code, file))
    ends_in_value = module.body and isinstance(module.body[-1], ast.Expr)
    last = ast.Expression(module.body.pop().value) if ends_in_value else "None"
    return compile(module, file, "exec"), compile(last, file, "eval")
