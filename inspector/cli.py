"""The command. Each subcommand imports what it needs, so that only `run` ever waits for torch."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from inspector.errors import InspectorError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from inspector.display import Displayable
    from inspector.graph.model import Graph
    from inspector.report import Report

Command = TypeVar("Command", bound=Callable[..., None])

GATE_FAILED, BAD_INPUT, SCRIPT_FAILED, INTERRUPTED = 1, 2, 3, 130
_LAUNCHERS = ("inspector.capture.script", "runpy")


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InspectorError as error:
            _refuse(error)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


def _refuse(error: InspectorError) -> None:
    from inspector.render.words import printable

    click.echo(f"Error: {printable(str(error))}", err=True)


def _output(formats: str) -> Callable[[Command], Command]:
    return click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        metavar="FILE",
        help=f"Save as {formats}, by the suffix. May be repeated.",
    )


_report_output = _output(".html, .json, .csv, .md, .dot, .svg, .png or .pdf")
_full = click.option("--full", is_flag=True, help="Print longer tables, and any rewrite's code.")


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="autograd-inspector")
def main() -> None:
    """See which tensors PyTorch saves for backward, and what they cost.

    Exit status: 0 done, 1 the gate failed, 2 bad input, 3 the inspected script failed.
    """


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with python -m.")
@click.option(
    "--step",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Inspect the Nth backward instead of the first.",
)
@_report_output
@_full
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(
    script: str,
    args: tuple[str, ...],
    is_module: bool,
    step: int,
    outputs: tuple[str, ...],
    full: bool,
) -> None:
    """Run a script up to its first backward, and report.

    The script needs no change, and is stopped there. Options go before SCRIPT: all that follows it
    is the script's own. Under torchrun, each rank saves a file of its own, such as step.rank0.json.
    """
    from inspector.report import Report

    _check(outputs, Report.SUFFIXES)
    # The script may change the working directory.
    paths = [Path(os.path.expanduser(output)).absolute() for output in outputs]

    from inspector.capture.script import ScriptFailed, capture_script, leave

    def deliver(report: Report) -> None:
        try:
            _save(report, [_for_rank(path, report) for path in paths])
        finally:  # The run may have taken long.
            _print(report.to_rich(full))

    def finish(graph: Graph) -> NoReturn:
        """It runs inside the script, which must see no exception of ours."""
        status = BAD_INPUT
        try:
            deliver(Report(graph))
            status = 0
        except InspectorError as error:
            _refuse(error)
        except Exception:
            traceback.print_exc()
        finally:
            leave(status)

    try:
        capture_script(script, list(args), is_module=is_module, step=step, finish=finish)
    except ScriptFailed as failure:
        assert failure.__cause__
        _print_as_python_would(failure.__cause__)
        if failure.graph is not None:
            deliver(Report(failure.graph))
        sys.exit(SCRIPT_FAILED)


@main.command()
@click.argument("file")
@_report_output
@_full
def show(file: str, outputs: tuple[str, ...], full: bool) -> None:
    """Print a saved report, or convert it with --output."""
    from inspector.report import Report, load

    _check(outputs, Report.SUFFIXES)
    report = load(file)
    _save(report, outputs)
    if full or not outputs:
        _print(report.to_rich(full))


@main.command()
@click.argument("before")
@click.argument("after")
@click.option(
    "--fail-above",
    metavar="LIMIT",
    help="Exit with status 1 if the total grew by more than this: 2% or 64MiB, say.",
)
@_output(".html or .md")
@_full
def diff(
    before: str, after: str, fail_above: str | None, outputs: tuple[str, ...], full: bool
) -> None:
    """Say what changed between two saved reports."""
    from inspector import comparison
    from inspector.graph.sizes import parse_allowance

    _check(outputs, comparison.Comparison.SUFFIXES)
    if fail_above is not None:
        parse_allowance(fail_above, baseline=0)  # A typo is refused before any work.
    result = comparison.diff(before, after)
    _save(result, outputs)
    _print(result.to_rich(full))
    if fail_above is not None:
        try:
            result.fail_above(fail_above)
        except AssertionError as failure:
            click.echo(f"\nFailed. {failure}", err=True)
            sys.exit(GATE_FAILED)
        click.echo(f"\nPassed: within the limit of {fail_above}.", err=True)


@main.command()
@click.argument("ops", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def audit(ops: tuple[str, ...], as_json: bool) -> None:
    """List the ops that save a tensor that is never read.

    Probes the installed torch: all its ops, or only OPS.
    """
    import msgspec
    from rich.console import Console
    from rich.progress import Progress

    from inspector import audit as auditing

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Loading torch's samples", total=None)

        def advance(done: int, total: int, op: str) -> None:
            bar.update(task, completed=done, total=total, description=f"{op:30.30}")
            if not console.is_terminal and done % 50 == 0:
                click.echo(f"Probed {done} of {total} ops", err=True)

        result = auditing.audit(ops, advance)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        _print(auditing.table(result))


def _check(outputs: Iterable[str], suffixes: tuple[str, ...]) -> None:
    """Before the work, so that a wrong name does not waste it."""
    from inspector.files import check_destination

    for output in outputs:
        check_destination(output, suffixes)


def _print_as_python_would(error: BaseException) -> None:
    """From the script's own first frame: those above it are ours."""
    if isinstance(error, SystemExit):
        click.echo(f"The script exited before the step: {error.code}", err=True)
        return
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _LAUNCHERS:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _for_rank(path: Path, report: Report) -> Path:
    """A launcher's variables also cover a script that never starts a process group."""
    rank = report.environment.get("rank", os.environ.get("RANK", "0"))
    world_size = report.environment.get("world_size", os.environ.get("WORLD_SIZE", "1"))
    return path if str(world_size) == "1" else path.with_stem(f"{path.stem}.rank{rank}")


def _save(result: Displayable, paths: Iterable[str | Path]) -> None:
    for path in paths:
        click.echo(f"Saved {click.format_filename(result.save(path))}", err=True)


def _print(content: RenderableType) -> None:
    from inspector.render.text import write

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that its encoding lacks.
    write(content, sys.stdout)
