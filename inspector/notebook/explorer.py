"""`explore`: ipywidgets controls around the viewer."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ipywidgets
import traitlets
from IPython.display import display

import inspector
from inspector.errors import InspectorError, TargetError
from inspector.graph.diff import Difference, difference
from inspector.graph.folding import fold
from inspector.notebook import kernel
from inspector.notebook.controls import CaptureControls, ReportControls, Status, row
from inspector.notebook.subject import Subject
from inspector.notebook.viewer import Viewer, pick_of, selection_of
from inspector.render.html import View, cell, payload
from inspector.report import Report


def explore(target: Any, /, *args: Any, **kwargs: Any) -> "Explorer":
    """Open the viewer with controls. Takes what `inspect` takes, or a report.

    Given a model and its inputs, the controls capture again under other settings, and the viewer
    shows the change from the first capture. The model is left as it was.
    """
    if isinstance(target, Report):
        if args or kwargs:
            raise TargetError(
                "Nothing may follow a report: write explore(report).show(pane=...) for options."
            )
        return Explorer(target, None)
    report = inspector.inspect(target, *args, **kwargs)
    return Explorer(report, Subject(target, (args, kwargs)) if callable(target) else None)


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Where a notebook runs headless, it has no controls and shows as the report does."""

    report = traitlets.Instance(Report)
    """The latest capture."""
    selection = traitlets.Any()
    """What is selected in the viewer: a node, storage, source, suggestion, problem or change,
    a module's path, a range of node ids, or None."""

    def __init__(self, report: Report, subject: Subject | None) -> None:
        self._is_headless = kernel.is_headless()
        self._first, self._view = report, View()
        self._difference: Difference | None = None
        self._subject = None if self._is_headless else subject
        self._mark = f"autograd-inspector-{secrets.token_hex(4)}"
        self._confirmed_path: str | None = None
        self._viewer: Viewer | None = None
        super().__init__(report=report)
        if not self._is_headless:
            self._build()
            kernel.close_with_cell(self)

    def vary(
        self, make_inputs: Callable[[int], Any], sizes: Iterable[int] = (1, 2, 4, 8, 16, 32, 64)
    ) -> "Explorer":
        """Add a slider that captures again on `make_inputs(size)`, and return the explorer.

        `make_inputs` returns one argument, a tuple of them, or a dict of keywords.
        """
        if not callable(make_inputs):
            raise TargetError("vary takes a function from a size to the model's inputs.")
        if self._subject:
            self._subject.make_inputs = make_inputs
            self._capturing.offer_batches(list(sizes))
        elif not self._is_headless:
            raise InspectorError(
                "There is no model to run again: write explore(model, x).vary(...)."
            )
        return self

    def show(self, *, pane: str | None = None, node: Any = None, height: int = View.height) -> None:
        """Display it, with the options of `Report.show`."""
        self._draw(View(pane, node, height))
        display(self)

    def open(self) -> None:
        # A widget's state would end up in a headless notebook, and make its pages load scripts.
        if not self._is_headless:
            super().open()

    def close(self) -> None:
        for widget in _descendants(self):
            widget.close()
        super().close()
        self.__dict__.pop("_repr_mimebundle_", None)  # Closing sets it to None.

    def retire(self) -> None:
        """Close it and let go of the model, though IPython's `Out` may keep the explorer."""
        self.close()
        self._subject = self._viewer = None
        self.children: tuple[Any, ...] = ()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return super()._repr_mimebundle_(**options) if self.comm else self._plain_bundle()

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_(), raw=True)
        if self.comm:
            # The notebook keeps this copy, which shows wherever the widget does not.
            copy = self._plain_bundle()
            hide = f"<style>body:has(.{self._mark}) #{self._mark} {{ display: none }}</style>"
            copy["text/html"] = f'<div id="{self._mark}">{hide}{copy["text/html"]}</div>'
            display(copy, raw=True)

    def _plain_bundle(self) -> dict[str, str]:
        markup = cell(self.report.graph, self.report.findings, self._view, self._difference)
        return {"text/html": markup, "text/plain": str(self.report)}

    def _build(self) -> None:
        self._viewer, self._status, self._saving = Viewer(), Status(), ReportControls()
        self._viewer.observe(self._read_pick, "pick")
        traitlets.link((self._saving.filter, "value"), (self._viewer, "query"))
        self._saving.save.on_click(self._save)
        controls = self._saving.all
        if self._subject:
            self._capturing = CaptureControls()
            self._capturing.again.on_click(self._capture)
            self._capturing.verify.on_click(self._verify)
            for control in self._capturing.inputs:
                control.observe(self._capture, "value")
            controls = self._capturing.all + controls
        self.observe(self._show_report, "report")
        self._draw(self._view)
        self.add_class(self._mark)
        self.children = (row(*controls), row(self._status.bar, self._status.text), self._viewer)

    def _draw(self, view: View) -> None:
        graph = self.report.graph
        node = view.selected_node(graph)
        if self._viewer:
            with self._viewer.hold_sync():
                findings = self.report.findings
                self._viewer.payload = payload(graph, fold(graph), findings, view, self._difference)
                self._viewer.height = view.height
                self._viewer.pick = {}
        self._view = view
        self.selection = None if node is None else graph.nodes[node]

    def _show_report(self, _: object) -> None:
        is_first = self.report is self._first
        self._difference = None if is_first else difference(self._first.graph, self.report.graph)
        self._draw(View("graph", height=self._view.height))

    def _read_pick(self, change: Any) -> None:
        self.selection = selection_of(change.new, self.report, self._difference)

    @traitlets.validate("selection")
    def _send_pick(self, proposal: Any) -> object:
        viewer, selection = self._viewer, proposal.value
        if viewer and selection != selection_of(viewer.pick, self.report, self._difference):
            viewer.pick = pick_of(selection, self.report)
        return selection

    def _capture(self, _: object) -> None:
        assert self._subject
        aftermath = "The view below is of the last capture that worked."
        with self._status.working("Capturing", self._capturing.all, aftermath):
            self.report = self._subject.capture(self._capturing.settings())
            self._status.say("")

    def _verify(self, _: object) -> None:
        assert self._subject
        with self._status.working("Verifying", self._capturing.all):
            self._status.show(
                self._subject.verify(self._capturing.settings(), self._status.progress)
            )

    def _save(self, _: object) -> None:
        path = self._saving.path.value
        if os.path.exists(os.path.expanduser(path)) and path != self._confirmed_path:
            self._status.say(f"{path} exists. Press Save again to replace it.")
            self._confirmed_path = path
            return
        self._confirmed_path = None
        with self._status.working("Saving", self._saving.all):
            self._status.say(f"Saved {self.report.save(path)}.")


def _descendants(widget: Any) -> Iterator[Any]:
    """The widgets that were made for this one, since closing it leaves them open."""
    # Values already set: asking for a default would open yet another widget.
    parts = (widget._trait_values.get(name) for name in ("layout", "style"))
    for part in (*filter(None, parts), *getattr(widget, "children", ())):
        yield part
        yield from _descendants(part)
