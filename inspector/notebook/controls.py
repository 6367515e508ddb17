"""The ipywidgets around the viewer: their looks and their values, and nothing that they do."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets as w
import torch

from inspector.capture.sources import line_of
from inspector.errors import InspectorError
from inspector.notebook.subject import Settings, devices

_AUTOCAST = {"no autocast": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MODES = {"mode as is": None, "train": True, "eval": False}


def _compact(kind: Any, tooltip: str, width: str = "auto", **options: Any) -> Any:
    return kind(tooltip=tooltip, layout={"width": width}, **options)


def row(*children: Any) -> Any:
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


class CaptureControls:
    """Each change of an input asks for a new capture."""

    def __init__(self) -> None:
        self.again = _compact(w.Button, "Run the model once more", description="Capture again")
        self.device = _compact(w.Dropdown, "Device", options=["device as is", *devices()])
        self.autocast = _compact(w.Dropdown, "Autocast dtype", options=list(_AUTOCAST))
        self.mode = _compact(w.Dropdown, "Train or eval", options=list(_MODES))
        self.peak = self._switch("peak", "Run backward too, for the peak and a timeline")
        self.slim = self._switch("slim", "Capture inside inspector.slim()")
        self.batch = _compact(
            w.SelectionSlider,
            "The size given to make_inputs",
            "250px",
            description="batch",
            options=["as is"],
            continuous_update=False,
            style={"description_width": "auto"},
        )
        self.batch.layout.display = "none"
        self.verify = _compact(w.Button, "Try each rewrite on this model", description="Verify")
        self.inputs = [self.device, self.autocast, self.mode, self.peak, self.slim, self.batch]
        self.all = [self.again, *self.inputs, self.verify]

    def settings(self) -> Settings:
        return Settings(
            device=self.device.value if self.device.index else None,
            autocast=_AUTOCAST[self.autocast.value],
            training=_MODES[self.mode.value],
            batch=self.batch.value if self.batch.index else None,
            peak=self.peak.value,
            slim=self.slim.value,
        )

    def offer_batches(self, sizes: list[int]) -> None:
        self.batch.options = ["as is", *sizes]
        self.batch.layout.display = None

    @staticmethod
    def _switch(description: str, tooltip: str) -> Any:
        switch = _compact(w.Checkbox, tooltip, description=description, indent=False)
        switch.layout.margin = "2px 6px"
        return switch


class ReportControls:
    """What works on any report, also one whose model is gone."""

    def __init__(self) -> None:
        self.filter = _compact(
            w.Text, "Filter by op, module or shape", "110px", placeholder="Filter"
        )
        self.path = _compact(w.Text, "The suffix chooses the format", "110px", value="report.html")
        self.save = _compact(w.Button, "Write the report to this file", description="Save")
        self.all = [self.filter, self.path, self.save]


class Status:
    """Progress, results and errors. It takes no room while it has nothing to say."""

    def __init__(self) -> None:
        self.bar = w.IntProgress(layout={"width": "120px", "display": "none"})
        self.text = w.HTML(layout={"display": "none", "flex": "1", "overflow": "auto"})
        for name in ("autograd-inspector-status", "tex2jax_ignore", "mathjax_ignore"):
            self.text.add_class(name)

    def show(self, markup: str) -> None:
        self.text.value = f'<div role="status">{markup}</div>'
        self.text.layout.display = None if markup else "none"

    def say(self, text: str) -> None:
        self.show(html.escape(text))

    def progress(self, done: int, total: int, label: str) -> None:
        # The step under way counts as half done, so that a single step shows too.
        self.bar.max, self.bar.value = 2 * total, 2 * done + 1
        self.say(f"{label}…")

    @contextmanager
    def working(self, label: str, controls: list[Any], aftermath: str = "") -> Iterator[None]:
        """Locks the controls during the block, and shows its error in place of raising it."""
        self._lock(controls, True)
        self.progress(0, 1, label)
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            kind = "" if isinstance(error, InspectorError) else f"{type(error).__name__}: "
            message = html.escape(f"{kind}{error}".rstrip(": "))
            line = html.escape(f" in {line_of(error)}.") if kind else ""
            self.show(f'<span class="error">{message}</span>{line} {aftermath}')
        finally:
            self._lock(controls, False)

    def _lock(self, controls: list[Any], locked: bool) -> None:
        self.bar.layout.display = None if locked else "none"
        for control in controls:
            # Not `disabled`, which would take the keyboard's focus from it.
            (control.add_class if locked else control.remove_class)("autograd-inspector-locked")
